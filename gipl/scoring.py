"""Scoring a run's models, and exporting its own."""

import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

from gipl.data.export import coco_results, ids_for_all
from gipl.data.pictures import save_sheet
from gipl.data.records import Images, confident
from gipl.data.tiles import cut
from gipl.detectors.base import Detector
from gipl.evaluation.coco_scores import coco_scores
from gipl.evaluation.detect import detect
from gipl.evaluation.dota_scores import voc07_scores, write_task2
from gipl.evaluation.min_score import choose_min_score
from gipl.files import read_json, write_json
from gipl.runs.card import Output
from gipl.runs.folder import MODEL
from gipl.runs.locks import claim
from gipl.runs.plan import Plan
from gipl.runs.specs import Stage
from gipl.runs.summary import BASELINES
from gipl.runs.weights import Pretrained
from gipl.stages import Workplace
from gipl.terminal import say
from gipl.training.model_files import load_detector, publish, save_detector
from gipl.training.team import Rank, Team


def score_baselines(plan: Plan, place: Workplace, team: Team) -> dict[str, Any]:
    """The scores of the models that come before the run's own. Each is computed once for all runs."""
    baselines = {}
    for name, stage in plan.baselines.items():
        path = plan.scores_file(stage)
        if not path.is_file():
            with claim(path, place.patience):
                if not path.is_file():
                    found = _predict(plan, _model(plan, place.base, stage), stage, f"before ({BASELINES[name]})", team)
                    write_json(path, _metrics(plan, found))
        weights = read_json(stage.folder_in(plan.store) / "stage.json")["trainable_weights"] if stage else 0
        baselines[name] = {**read_json(path), "trainable_weights": weights}
    return baselines


def score_and_export(plan: Plan, base: Pretrained, team: Team) -> dict[str, Any]:
    """Write the run's predictions, their picture and its model, and return their entries for the result."""
    task, detector = plan.task, _model(plan, base, plan.final)
    _note_limits(plan, detector)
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
        write_json(plan.scores_file(plan.final), metrics)  # this model may be another run's baseline
    return {
        "metrics": metrics,
        "min_score": output.min_score,
        "device": detector.hardware.device,
        "precision": detector.hardware.precision,
        "total_weights": sum(parameter.numel() for parameter in detector.parameters()),
    }


def _model(plan: Plan, base: Pretrained, stage: Stage | None) -> Detector:
    return load_detector(plan.model, base, plan.compute, stage.folder_in(plan.store) if stage else None, plan.cache)


def _note_limits(plan: Plan, detector: Detector) -> None:
    task, limit = plan.task, detector.candidate_count
    in_image = max(len(image.objects) for image in task.scored.images)
    in_tile = max(len(tile.image.objects) for image in task.scored.images for tile in cut(image, task.tiling, Path()))
    if in_image > task.max_detections:
        say(f"Recall is limited: an image has {in_image} objects. Raise eval.max_detections past that.", "yellow")
    if in_tile > limit:
        what, remedy = ("a tile", "Lower dataset.tile") if task.tiling else ("an image", "Use tiles: dataset.tile=512")
        say(f"Recall is limited: {what} has {in_tile} objects, and at most {limit} can be found. {remedy}.", "yellow")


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
