"""Why a model scores as it does: its curves, confusions, counts, kinds of mistake and worst images."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gipl.data.records import Box, Image, Images
from gipl.evaluation.coco_scores import scores_by_size, tie_order
from gipl.evaluation.mistakes import KINDS, Judged, costs, judge, missed, precision_curves

WORST_IMAGES = 6
THRESHOLDS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Outcome:
    """One image at the default threshold."""

    image: Image
    true: list[Box]
    false: list[Box]
    unfound: list[Box]  # the objects without a true detection, whatever was meant for them


def analyse(
    truth: Images, found: Images, classes: Sequence[str], max_detections: int, min_score: float
) -> tuple[dict[str, Any], list[Outcome]]:
    """The figures that docs/evaluation.md describes, and the worst images. At least one image has an object."""
    judged = [one for at in tie_order(truth) for one in judge(at, truth[at], found[at].boxes)]
    kept = [one for one in judged if one.score >= min_score]
    objects = np.bincount([box.label for image in truth for box in image.objects], minlength=len(classes))
    counts = Counter[str](one.kind for one in kept) + Counter(missed=len(missed(truth, kept)))
    gains, curves = costs(truth, judged, objects), precision_curves(judged, objects)
    outcomes = _outcomes(truth, kept)
    worst = sorted((one for one in outcomes if one.false or one.unfound), key=lambda one: -len(one.false + one.unfound))
    surplus = np.array([len(one.false) - len(one.unfound) for one in outcomes])
    analysis = {
        "errors": {kind: {"count": counts[kind], "AP50_cost": gains[kind]} for kind in KINDS},
        "by_size": scores_by_size(truth, found, classes, max_detections),
        "count": {
            "objects": int(objects.sum()),
            "boxes": len(kept),
            "mean_absolute_error": float(np.abs(surplus).mean()),
            "root_mean_square_error": float(np.sqrt((surplus**2).mean())),
        },
        "confusion": _confusion(truth, kept, len(classes)),
        "precision_by_recall": {
            name: _rounded(100 * curve) for name, curve, count in zip(classes, curves, objects, strict=True) if count
        },
        "by_threshold": _by_threshold(judged, int(objects.sum())),
        "worst_images": [
            {"file_name": one.image.name, "true": len(one.true), "false": len(one.false), "missed": len(one.unfound)}
            for one in worst[:WORST_IMAGES]
        ],
    }
    return analysis, worst[:WORST_IMAGES]


def _outcomes(truth: Images, kept: Sequence[Judged]) -> list[Outcome]:
    by_image = defaultdict(list)
    for one in kept:
        by_image[one.image].append(one)
    outcomes = []
    for number, image in enumerate(truth):
        true = {one.meant: one.box for one in by_image[number] if one.kind == "true"}
        false = [one.box for one in by_image[number] if one.kind != "true"]
        unfound = [box for at, box in enumerate(image.objects) if at not in true]
        outcomes.append(Outcome(image, list(true.values()), false, unfound))
    return outcomes


def _confusion(truth: Images, kept: Sequence[Judged], classes: int) -> list[list[int]]:
    """A row for each true class and a column for each predicted one. The last row is no object, and the last
    column no box.

    Every object and every kept box is counted once.
    """
    table, taken = np.zeros((classes + 1, classes + 1), int), set()
    np.add.at(table[:, -1], [box.label for image in truth for box in image.objects], 1)
    for one in sorted(kept, key=lambda one: one.kind != "true"):
        if one.kind in ("true", "wrong_class") and one.meant is not None and (one.image, one.meant) not in taken:
            taken.add((one.image, one.meant))
            label = truth[one.image].objects[one.meant].label
            table[label, one.box.label] += 1
            table[label, -1] -= 1
        else:
            table[-1, one.box.label] += 1
    return table.tolist()


def _by_threshold(judged: Sequence[Judged], objects: int) -> dict[str, list[float]]:
    def reaching(scores: list[float]) -> np.ndarray:
        return len(scores) - np.searchsorted(np.sort(scores), THRESHOLDS.round(2))

    boxes, hits = reaching([one.score for one in judged]), reaching([one.score for one in judged if one.kind == "true"])
    rates = {"precision": hits / boxes.clip(1), "recall": hits / objects, "F1": 2 * hits / (boxes + objects)}
    return {"threshold": _rounded(THRESHOLDS), **{name: _rounded(100 * rate) for name, rate in rates.items()}}


def _rounded(values: np.ndarray) -> list[float]:
    return values.round(2).tolist()
