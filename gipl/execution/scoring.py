"""Scoring a run's models, and exporting its own."""

import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gipl.data.export import coco_results, ids_for_all
from gipl.data.pictures import save_sheet
from gipl.data.records import Images, confident
from gipl.errors import UserError
from gipl.evaluation.coco_scores import coco_scores
from gipl.evaluation.dota_scores import voc07_scores, write_task2
from gipl.evaluation.min_score import choose_min_score
from gipl.execution.stages import StageContext
from gipl.files import digest, read_json, write_json
from gipl.hub.card import MODEL, Output
from gipl.inference.detect import detect
from gipl.inference.model_files import publish, save_detector
from gipl.inference.runner import Runner
from gipl.method.stage import Stage
from gipl.planning.plan import Plan
from gipl.store.locks import lock_for
from gipl.tracking.summary import BASELINES
from gipl.training.process_group import ProcessGroup, Rank


@dataclass(frozen=True)
class Scorer:
    plan: Plan
    context: StageContext
    processes: ProcessGroup

    def score_baselines(self) -> dict[str, Any]:
        """The scores of the models that come before the run's own. Each is computed once for all runs."""
        baselines = {}
        for name, stage in self.plan.baselines.items():
            path = self._scores_file(stage)
            if not (scores := _stored_scores(path)):
                with lock_for(path, self.context.lock_timeout):
                    if not (scores := _stored_scores(path)):
                        runner = self.context.load(self.plan.setup, stage)
                        scores = self._metrics(self._predict(runner, stage, f"Predicting before ({BASELINES[name]})"))
                        _store_scores(path, scores)
            weights = read_json(stage.folder_in(self.plan.store) / "stage.json")["trainable_weights"] if stage else 0
            baselines[name] = {**scores, "trainable_weights": weights}
        return baselines

    def score_and_export(self) -> dict[str, Any]:
        """Write the run's predictions, their picture and its model, and return their entries for the result."""
        plan, task, folder = self.plan, self.plan.task, self.plan.folder
        runner = self.context.load(plan.setup, plan.final)
        found = self._predict(runner, plan.final, "Predicting")
        output = Output(
            category_ids=tuple(ids_for_all(task.classes, task.scored.category_ids).values()),
            max_detections=plan.max_predictions,
            nms=plan.nms,
            min_score=choose_min_score(found),
            precision="float32" if plan.setup.compute.precision == "float32" else "auto",
        )
        write_json(folder / "predictions.json", coco_results(self._capped(found), task.scored.category_ids))
        if plan.is_dota:
            write_task2(folder / "task2", found, task.classes)
        title = f"Predictions that score {output.min_score:g} or more"
        save_sheet(folder / "predictions.jpg", confident(found, output.min_score), task.classes, title)
        if plan.final:
            publish(plan.final.folder_in(plan.store), folder / MODEL, output)
        else:
            save_detector(runner.detector, folder / MODEL, output=output)

        if metrics := self._metrics(found) if task.scored.labelled else None:
            _store_scores(self._scores_file(plan.final), metrics)  # this model may be another run's baseline
        return {
            "metrics": metrics,
            "min_score": output.min_score,
            "device": runner.hardware.device,
            "precision": runner.hardware.precision,
            "total_weights": sum(parameter.numel() for parameter in runner.detector.parameters()),
        }

    def _scores_file(self, stage: Stage | None) -> Path:
        return self.plan.store / f"scores-{self.plan.score_key(stage)}.json"

    def _predict(self, runner: Runner, stage: Stage | None, title: str) -> Images:
        plan = self.plan
        load = partial(self.context.load, plan.setup, stage)
        predict = partial(detect, nms=plan.nms, max_detections=plan.max_predictions, title=title)
        shares = self.processes.run(_predict_share, load, predict, plan.task.scored.images, runner=runner)
        return tuple(image for share in shares for image in share)

    def _capped(self, found: Images) -> Images:
        return tuple(replace(image, boxes=image.boxes[: self.plan.task.max_detections]) for image in found)

    def _metrics(self, found: Images) -> dict[str, Any]:
        task = self.plan.task
        metrics = coco_scores(task.scored.images, self._capped(found), task.classes, task.max_detections)
        if self.plan.is_dota:
            scores = voc07_scores(task.scored.images, found, len(task.classes))
            metrics["VOC07"] = statistics.fmean(score for score in scores if score is not None)
            for name, score in zip(task.classes, scores, strict=True):
                metrics["per_class"][name]["VOC07"] = score
        return metrics


def _predict_share(
    rank: Rank,
    load: Callable[[], Runner],
    predict: Callable[[Runner, Images], Images],
    images: Images,
    runner: Runner | None = None,
) -> Images:
    """Lightning's own sampler would repeat images to give every process the same number."""
    share = images[len(images) * rank.index // rank.size : len(images) * (rank.index + 1) // rank.size]
    return predict(runner or load(), share)


def _store_scores(path: Path, scores: dict[str, Any]) -> None:
    write_json(path, {"scores": scores, "checksum": digest(scores)})


def _stored_scores(path: Path) -> dict[str, Any] | None:
    """None if the file is missing or damaged."""
    with suppress(FileNotFoundError, UserError, TypeError, KeyError):
        stored = read_json(path)
        if stored["checksum"] == digest(stored["scores"]):
            return stored["scores"]
    return None
