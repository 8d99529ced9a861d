"""Scoring a run's models, and exporting its own."""

import statistics
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gipl.data.export import coco_results, ids_for_all
from gipl.data.pictures import save_sheet
from gipl.data.records import Images, confident
from gipl.detectors.base import Detector
from gipl.errors import UserError
from gipl.evaluation.coco_scores import coco_scores
from gipl.evaluation.detect import detect
from gipl.evaluation.dota_scores import voc07_scores, write_task2
from gipl.evaluation.min_score import choose_min_score
from gipl.files import digest, read_json, write_json
from gipl.runs.card import MODEL, Output
from gipl.runs.locks import claim
from gipl.runs.plan import Plan
from gipl.runs.specs import Stage
from gipl.runs.summary import BASELINES
from gipl.runs.weights import Pretrained
from gipl.stages import Workplace
from gipl.training.model_files import load_detector, publish, save_detector
from gipl.training.team import Rank, Team


def score_baselines(plan: Plan, place: Workplace, team: Team) -> dict[str, Any]:
    """The scores of the models that come before the run's own. Each is computed once for all runs."""
    baselines = {}
    for name, stage in plan.baselines.items():
        path = plan.scores_file(stage)
        if not (scores := _stored_scores(path)):
            with claim(path, place.patience):
                if not (scores := _stored_scores(path)):
                    found = _predict(plan, _model(plan, place.base, stage), stage, f"before ({BASELINES[name]})", team)
                    _store_scores(path, scores := _metrics(plan, found))
        weights = read_json(stage.folder_in(plan.store) / "stage.json")["trainable_weights"] if stage else 0
        baselines[name] = {**scores, "trainable_weights": weights}
    return baselines


def _store_scores(path: Path, scores: dict[str, Any]) -> None:
    write_json(path, {"scores": scores, "checksum": digest(scores)})


def _stored_scores(path: Path) -> dict[str, Any] | None:
    """None if the file is missing or damaged."""
    with suppress(FileNotFoundError, UserError, TypeError, KeyError):
        stored = read_json(path)
        if stored["checksum"] == digest(stored["scores"]):
            return stored["scores"]
    return None


def score_and_export(plan: Plan, base: Pretrained, team: Team) -> dict[str, Any]:
    """Write the run's predictions, their picture and its model, and return their entries for the result."""
    task, detector = plan.task, _model(plan, base, plan.final)
    found = _predict(plan, detector, plan.final, "", team)
    output = Output(
        category_ids=tuple(ids_for_all(task.classes, task.scored.category_ids).values()),
        max_detections=plan.most_predicted,
        nms=plan.config.detector.nms,
        min_score=choose_min_score(found),
        precision="float32" if plan.compute.precision == "float32" else "auto",
    )
    write_json(plan.folder / "predictions.json", coco_results(_capped(plan, found), task.scored.category_ids))
    if plan.is_dota:
        write_task2(plan.folder / "task2", found, task.classes)
    title = f"Predictions that score {output.min_score:g} or more"
    save_sheet(plan.folder / "predictions.jpg", confident(found, output.min_score), task.classes, title)
    if plan.final:
        publish(plan.final.folder_in(plan.store), plan.folder / MODEL, output)
    else:
        save_detector(detector, plan.folder / MODEL, output=output)
    if metrics := _metrics(plan, found) if task.scored.labelled else None:
        _store_scores(plan.scores_file(plan.final), metrics)  # this model may be another run's baseline
    return {
        "metrics": metrics,
        "min_score": output.min_score,
        "device": detector.hardware.device,
        "precision": detector.hardware.precision,
        "total_weights": sum(parameter.numel() for parameter in detector.parameters()),
    }


def _model(plan: Plan, base: Pretrained, stage: Stage | None) -> Detector:
    return load_detector(plan.model, base, plan.compute, stage.folder_in(plan.store) if stage else None, plan.cache)


def _predict(plan: Plan, detector: Detector, stage: Stage | None, what: str, team: Team) -> Images:
    shares = team.run(_predict_share, plan, detector.base, stage, f"Predicting {what}".strip(), loaded=detector)
    return tuple(image for share in shares for image in share)


def _predict_share(
    rank: Rank, plan: Plan, base: Pretrained, stage: Stage | None, title: str, loaded: Detector | None = None
) -> Images:
    """Lightning's own sampler would repeat images to give every process as many."""
    images = plan.task.scored.images
    share = images[len(images) * rank.index // rank.size : len(images) * (rank.index + 1) // rank.size]
    detector = _model(plan, base, stage) if loaded is None else loaded
    return detect(detector, share, plan.config.detector.nms, plan.most_predicted, title)


def _capped(plan: Plan, found: Images) -> Images:
    return tuple(replace(image, boxes=image.boxes[: plan.task.max_detections]) for image in found)


def _metrics(plan: Plan, found: Images) -> dict[str, Any]:
    task = plan.task
    metrics = coco_scores(task.scored.images, _capped(plan, found), task.classes, task.max_detections)
    if plan.is_dota:
        scores = voc07_scores(task.scored.images, found, len(task.classes))
        metrics["VOC07"] = statistics.fmean(score for score in scores if score is not None)
        for name, score in zip(task.classes, scores, strict=True):
            metrics["per_class"][name]["VOC07"] = score
    return metrics
