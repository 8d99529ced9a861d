"""AP50 and AP by pycocotools, on files that avoid its traps."""

import io
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from gipl.data.export import coco_file, xywh
from gipl.data.records import Images

SIZES = {"small": (0, 32), "medium": (32, 96), "large": (96, np.inf)}  # COCO's, as the side of a square of equal area


def coco_scores(
    truth: Images, found: Images, classes: Sequence[str], max_detections: int, min_score: float | None = None
) -> dict[str, Any]:
    """Percentages, overall and per class. A class with no true box has no score, and is left out of the mean.

    `truth` and `found` are the same images in the same order. With a `min_score`, its boxes are counted too.
    """
    evaluation = _evaluated(truth, found, classes, max_detections, {"all": (0, np.inf)})
    # Its own summary assumes a cap of 100, so the precision array is averaged here: IoU x recall x class.
    precision = evaluation.eval["precision"][..., 0, 0]
    per_class = {name: _averages(precision[:, :, label]) for label, name in enumerate(classes)}
    counts = {} if min_score is None else _at_threshold([one for one in evaluation.evalImgs if one], min_score)
    return {**_averages(precision), **counts, "max_detections": max_detections, "per_class": per_class}


def scores_by_size(truth: Images, found: Images, classes: Sequence[str], max_detections: int) -> dict[str, Any]:
    areas = np.array([round(xywh(box)[2] * xywh(box)[3], 6) for image in truth for box in image.objects])
    counts = {name: int(((low**2 <= areas) & (areas <= high**2)).sum()) for name, (low, high) in SIZES.items()}
    present = {name: sides for name, sides in SIZES.items() if counts[name]}
    precision = _evaluated(truth, found, classes, max_detections, present).eval["precision"]
    scores = {name: _averages(precision[..., at, 0]) for at, name in enumerate(present)}
    return {name: {"objects": count, **scores.get(name, {"AP50": None, "AP": None})} for name, count in counts.items()}


def tie_order(images: Images) -> list[int]:
    """Their indices in the order of their ids, by which pycocotools breaks ties between equal scores."""
    return sorted(range(len(images)), key=lambda index: (isinstance(images[index].id, str), images[index].id))


def _evaluated(
    truth: Images, found: Images, classes: Sequence[str], max_detections: int, sides: Mapping[str, tuple[float, float]]
) -> COCOeval:
    order = tie_order(truth)
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_indexed(truth, order, classes), _indexed(found, order, classes), "bbox")
        evaluation.params.maxDets = [max_detections]
        evaluation.params.areaRng = [[low**2, high**2] for low, high in sides.values()]
        evaluation.params.areaRngLbl = list(sides)
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def _at_threshold(matches: Sequence[dict[str, Any]], min_score: float) -> dict[str, float]:
    """Over all classes together, at an IoU of 0.5. A box on a crowd region counts neither way."""
    objects = max(1, sum(int((one["gtIgnore"] == 0).sum()) for one in matches))
    scores = np.concatenate([np.array(one["dtScores"])[one["dtIgnore"][0] == 0] for one in matches])
    hits = np.concatenate([one["dtMatches"][0][one["dtIgnore"][0] == 0] > 0 for one in matches])
    found = np.cumsum([0, *hits[np.argsort(-scores, kind="stable")]])
    f1, kept = 200 * found / (np.arange(len(found)) + objects), int((scores >= min_score).sum())
    return {
        "precision": 100 * float(found[kept]) / max(1, kept),
        "recall": 100 * float(found[kept]) / objects,
        "F1": float(f1[kept]),
        "best_F1": float(f1.max()),
        "count_ratio": kept / objects,
    }


def _averages(precision: np.ndarray) -> dict[str, float | None]:
    parts = {"AP50": precision[0], "AP": precision}
    return {name: 100 * float(part[part >= 0].mean()) if (part >= 0).any() else None for name, part in parts.items()}


def _indexed(images: Images, order: Sequence[int], classes: Sequence[str]) -> COCO:
    numbered = tuple(replace(images[index], id=number) for number, index in enumerate(order, start=1))
    index = COCO()
    index.dataset = coco_file(numbered, classes, {label: label + 1 for label in range(len(classes))})
    index.createIndex()
    return index
