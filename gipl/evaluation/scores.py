"""The `metrics` of `result.json` and `eval.json`."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gipl.data.records import Images
from gipl.evaluation.coco_scores import coco_scores
from gipl.evaluation.dota_scores import voc07_scores


def capped(found: Images, max_detections: int) -> Images:
    return tuple(replace(image, boxes=image.boxes[:max_detections]) for image in found)


def scores_of(
    truth: Images, found: Images, classes: Sequence[str], max_detections: int, min_score: float | None, is_dota: bool
) -> dict[str, Any]:
    """DOTA's own score takes all that is `found`, and the others each image's best `max_detections`."""
    metrics = coco_scores(truth, capped(found, max_detections), classes, max_detections, min_score)
    if is_dota:
        scores = voc07_scores(truth, found, len(classes))
        metrics["VOC07"] = statistics.fmean(score for score in scores if score is not None)
        for name, score in zip(classes, scores, strict=True):
            metrics["per_class"][name]["VOC07"] = score
    return metrics
