"""Precision, recall and the count's error on a few images, with intervals that say how few they are."""

import numpy as np

from gipl.data.records import Images
from gipl.evaluation.mistakes import judge

RESAMPLES, LEVEL = 2000, 0.9


def estimate(truth: Images, found: Images) -> dict[str, dict[str, float]]:
    """Each figure with its 90% interval, from a bootstrap over the images. `found` has only the kept boxes."""
    rows = []
    for number, (image, own) in enumerate(zip(truth, found, strict=True)):
        judged = list(judge(number, image, own.boxes))
        hits, objects = sum(one.kind == "true" for one in judged), len(image.objects)
        rows.append((hits, len(judged), objects, abs(len(judged) - objects)))
    rng = np.random.default_rng(0)
    draws = np.array(rows)[rng.integers(len(rows), size=(RESAMPLES, len(rows)))].sum(axis=1)
    hits, boxes, objects, errors = np.vstack([np.sum(rows, axis=0), draws]).T

    def rate(total: np.ndarray) -> tuple[float, np.ndarray]:
        # Each resample's rate is drawn from its Jeffreys posterior, so that 9 of 9 is not taken for a certain 100%.
        return 100 * hits[0] / max(1, total[0]), 100 * rng.beta(hits[1:] + 0.5, total[1:] - hits[1:] + 0.5)

    figures = {
        "precision": rate(boxes),
        "recall": rate(objects),
        "count_error": (errors[0] / len(rows), errors[1:] / len(rows)),
    }
    return {
        name: {"value": float(value), "low": float(min(low, value)), "high": float(max(high, value))}
        for name, (value, samples) in figures.items()
        for low, high in [np.quantile(samples, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])]
    }
