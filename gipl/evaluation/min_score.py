"""The score below which `gipl predict` drops a box, chosen with no labels."""

import numpy as np

from gipl.data.records import Images

SHARE = 0.35
QUANTILE = 0.75  # high, so that it holds where many images show no object


def choose_min_score(found: Images) -> float:
    """A share of what a clear object scores. Detectors, and their stages, put that anywhere from 0.01 to 1."""
    best = [max((box.score or 0 for box in image.boxes), default=0) for image in found]
    return float(f"{SHARE * np.quantile(best, QUANTILE):.3g}")
