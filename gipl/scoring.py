"""Scoring a run's models, and exporting its own."""

from typing import Any

from gipl.data.export import coco_results, ids_for_all
from gipl.data.pictures import save_sheet
from gipl.data.records import Images
from gipl.detectors.base import Detector
from gipl.evaluation.coco_scores import coco_scores
from gipl.evaluation.detect import confident, detect
from gipl.evaluation.min_score import choose_min_score
from gipl.files import write_json
from gipl.runs.card import Output
from gipl.runs.folder import MODEL
from gipl.runs.plan import Plan
from gipl.runs.specs import Stage
from gipl.runs.summary import BRANCHES
from gipl.runs.weights import Pretrained
from gipl.terminal import say
from gipl.training.model_files import load_detector, save_detector


def score_baselines(plan: Plan, base: Pretrained) -> dict[str, Any]:
    if not plan.task.scored.labelled:
        return {}
    return {
        name: _metrics(plan, _predict(plan, _model(plan, base, stage), f"Predicting before ({BRANCHES[name]})"))
        for name, stage in plan.baselines.items()
    }


def score_and_export(plan: Plan, base: Pretrained) -> dict[str, Any]:
    """Write the run's predictions, their picture and its model, and return their entries for the result."""
    task, detector = plan.task, _model(plan, base, plan.final)
    found = _predict(plan, detector, "Predicting")
    output = Output(
        category_ids=tuple(ids_for_all(task.classes, task.scored.category_ids).values()),
        max_detections=task.max_detections,
        nms=plan.config.detector.nms,
        min_score=choose_min_score(found),
        precision="float32" if plan.compute.precision == "float32" else "auto",
    )
    write_json(plan.folder / "predictions.json", coco_results(found, task.scored.category_ids))
    title = f"Predictions that score {output.min_score:g} or more"
    save_sheet(plan.folder / "predictions.jpg", confident(found, output.min_score), task.classes, title)
    save_detector(detector, plan.folder / MODEL, output)
    return {
        "metrics": _metrics(plan, found) if task.scored.labelled else None,
        "min_score": output.min_score,
        "device": detector.hardware.device,
        "precision": detector.hardware.precision,
        "total_weights": sum(parameter.numel() for parameter in detector.parameters()),
    }


def _model(plan: Plan, base: Pretrained, stage: Stage | None) -> Detector:
    return load_detector(plan.model, base, plan.compute, stage.folder_in(plan.store) if stage else None)


def _predict(plan: Plan, detector: Detector, title: str) -> Images:
    images, cap = plan.task.scored.images, plan.task.max_detections
    most = max(len(image.objects) for image in images)
    if most > min(cap, detector.candidate_count):
        remedy = "Raise eval.max_detections" if cap < detector.candidate_count else "Cut the images into tiles"
        limit = min(cap, detector.candidate_count)
        say(f"Recall is limited: an image has {most} objects, and at most {limit} can be found. {remedy}.", "yellow")
    return detect(detector, images, plan.config.detector.nms, cap, title)


def _metrics(plan: Plan, found: Images) -> dict[str, Any]:
    return coco_scores(plan.task.scored.images, found, plan.task.classes, plan.task.max_detections)
