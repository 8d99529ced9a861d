"""AP50 and AP by pycocotools, on files that avoid its traps."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from gipl.data.export import coco_file
from gipl.data.records import Images


def coco_scores(
    truth: Images, found: Images, classes: Sequence[str], max_detections: int, min_score: float | None = None
) -> dict[str, Any]:
    """Percentages, overall and per class. A class with no true box has no score, and is left out of the mean.

    `truth` and `found` are the same images in the same order. With a `min_score`, its boxes are counted too.
    """
    # pycocotools breaks ties between equal scores by image id, so the new ids keep the order of the old.
    order = sorted(range(len(truth)), key=lambda index: (isinstance(truth[index].id, str), truth[index].id))
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_indexed(truth, order, classes), _indexed(found, order, classes), "bbox")
        evaluation.params.maxDets = [max_detections]
        evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, np.inf]], ["all"]
        evaluation.evaluate()
        evaluation.accumulate()
    # Its own summary assumes a cap of 100, so the precision array is averaged here: IoU x recall x class.
    precision = evaluation.eval["precision"][..., 0, 0]
    per_class = {name: _averages(precision[:, :, label]) for label, name in enumerate(classes)}
    counts = {} if min_score is None else _at_threshold([one for one in evaluation.evalImgs if one], min_score)
    return {**_averages(precision), **counts, "max_detections": max_detections, "per_class": per_class}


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
