"""Scoring a run's models, and exporting its own."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from gipl.data.export import coco_results, ids_for_all
from gipl.data.pairing import renamed
from gipl.data.pictures import save_sheet
from gipl.data.records import Images, confident
from gipl.data.task import THRESHOLD_IMAGES
from gipl.errors import UserError
from gipl.evaluation.analysis import analyse
from gipl.evaluation.dota_scores import write_task2
from gipl.evaluation.picture import save_worst
from gipl.evaluation.scores import capped, scores_of
from gipl.execution.cross_validation import cross_validate
from gipl.execution.refining import complete_refinement, saved_refiner
from gipl.execution.stages import StageContext
from gipl.execution.threshold import detector_min_score
from gipl.experiment import UNREFINED
from gipl.files import digest, read_json, remove_drafts, write_json
from gipl.hub.card import MODEL, Output, RefinerCard
from gipl.inference.detect import detect
from gipl.inference.model_files import for_prediction, publish, save_detector
from gipl.inference.runner import Runner
from gipl.method.refine import Refinement
from gipl.method.stage import Setup, Stage
from gipl.planning.plan import Plan
from gipl.refine.refiner import Refiner
from gipl.store.locks import lock_for
from gipl.store.result import ANALYSIS, AT_THRESHOLD, WORST
from gipl.terminal import waiting
from gipl.tracking.summary import BASELINES
from gipl.training.process_group import ProcessGroup, Rank


@dataclass(frozen=True)
class Scorer:
    plan: Plan
    context: StageContext
    processes: ProcessGroup

    def score_and_export(self) -> dict[str, Any]:
        """Fit the second stage. Write the predictions, their picture and the model, and return the result's entries."""
        plan, task, folder = self.plan, self.plan.task, self.plan.folder
        scores = {name: self._earlier(name, stage) for name, stage in plan.baselines.items() if name != UNREFINED}
        runner, refiner, record = self.context.load(plan.setup, plan.final), None, None
        total_weights = sum(parameter.numel() for parameter in runner.detector.parameters())
        runner = for_prediction(runner)
        if plan.refinement:
            refiner, record = complete_refinement(plan.refinement, self.context, runner)
        *unrefined, found = self._predict(runner, plan.final, "Predicting", refiner)
        if refiner:
            min_score = refiner.settings.min_score
        else:
            min_score = self._min_score(runner, task.threshold_images, "Choosing the threshold")
        output = Output(
            category_ids=tuple(ids_for_all(task.classes, task.scored.category_ids).values()),
            max_detections=plan.max_predictions,
            nms=plan.nms,
            min_score=min_score,
            precision="float32" if plan.setup.compute.precision == "float32" else "auto",
            int8=self.context.int8(plan.setup),
        )
        best = capped(found, task.max_detections)
        write_json(folder / "predictions.json", coco_results(best, task.scored.category_ids))
        if plan.is_dota:
            write_task2(folder / "task2", self._of_dataset_classes(found), task.dataset_classes)
        title = f"Predictions that score {output.min_score:g} or more"
        save_sheet(folder / "predictions.jpg", confident(found, output.min_score), task.classes, title)
        self._save_model(runner, output)

        if metrics := self._metrics(found, output.min_score) if task.scored.labelled else None:
            self._export_analysis(best, output.min_score)
            alone = (
                self._metrics(unrefined[0]) if refiner else {k: metrics[k] for k in metrics if k not in AT_THRESHOLD}
            )
            _store_scores(self._scores_file(plan.final), alone)  # this detector may be another run's baseline
            scores[UNREFINED] = alone
        return {
            "metrics": metrics,
            "baselines": {
                name: {**scores[name], "trainable_weights": self._trainable_weights(stage)}
                for name, stage in plan.baselines.items()
            },
            "refine": record,
            "cross_validation": cross_validate(plan, self.context, self.processes, runner, refiner)
            if plan.folds
            else None,
            "min_score": output.min_score,
            "device": runner.hardware.device,
            "precision": runner.hardware.precision,
            "int8": bool(runner.hardware.int8),
            "total_weights": total_weights,
        }

    def _earlier(self, name: str, stage: Stage | None) -> dict[str, Any]:
        """The scores of a model that comes before the run's own. They are computed once for all runs."""
        path = self._scores_file(stage)
        if not (scores := _stored_scores(path)):
            with lock_for(path, self.context.lock_timeout):
                if not (scores := _stored_scores(path)):
                    runner = self.context.load(self.plan.setup, stage)
                    [found] = self._predict(runner, stage, f"Predicting before ({BASELINES[name]})")
                    _store_scores(path, scores := self._metrics(found))
        return scores

    def _trainable_weights(self, stage: Stage | None) -> int:
        return read_json(stage.folder_in(self.plan.store) / "stage.json")["trainable_weights"] if stage else 0

    def _scores_file(self, stage: Stage | None) -> Path:
        return self.plan.store / f"scores-{self.plan.score_key(stage)}.json"

    def _min_score(self, runner: Runner, images: Images, title: str | None = None) -> float:
        return detector_min_score(runner, images, self.plan.task.support.images, self.plan.nms, title)

    def _save_model(self, runner: Runner, output: Output) -> None:
        plan, refiner = self.plan, None
        if stage := plan.refinement:
            weights = tuple(base.identity for base in self.context.refine_weights)
            # These images' features are cached, so the threshold costs next to nothing.
            labelled = tuple(image for image in plan.task.support.images if image.objects)[:THRESHOLD_IMAGES]
            alone = self._min_score(runner, labelled)
            card = RefinerCard(
                weights=weights, settings=stage.settings, proposing=stage.proposing, detector_min_score=alone
            )
            refiner = stage.folder_in(plan.store), card
        if plan.final:
            publish(plan.final.folder_in(plan.store), plan.folder / MODEL, output, refiner)
        else:
            save_detector(runner.detector, plan.folder / MODEL, output=output)

    def _predict(self, runner: Runner, stage: Stage | None, title: str, refiner: Refiner | None = None) -> list[Images]:
        """What the detector alone finds in the scored images and then, with a `refiner`, what that makes of it."""
        plan = self.plan
        load = partial(_load, self.context, plan.setup, stage, plan.refinement if refiner else None)
        predict = partial(detect, nms=plan.nms, max_detections=plan.max_predictions, title=title)
        shares = self.processes.run(_predict_share, load, predict, plan.task.scored.images, loaded=(runner, refiner))
        return [tuple(chain.from_iterable(parts)) for parts in zip(*shares, strict=True)]

    @waiting("Scoring")
    def _metrics(self, found: Images, min_score: float | None = None) -> dict[str, Any]:
        task = self.plan.task
        found, classes = self._of_dataset_classes(found), task.dataset_classes
        return scores_of(task.scored.images, found, classes, task.max_detections, min_score, self.plan.is_dota)

    def _of_dataset_classes(self, found: Images) -> Images:
        """Without the classes that only an earlier run's model has, for which the scored images have no labels."""
        task = self.plan.task
        return renamed(found, {label: label for label in range(len(task.dataset_classes))}) if task.inherited else found

    @waiting("Sorting the mistakes")
    def _export_analysis(self, found: Images, min_score: float) -> None:
        task, folder = self.plan.task, self.plan.folder
        found = self._of_dataset_classes(found)
        analysis, worst = analyse(task.scored.images, found, task.dataset_classes, task.max_detections, min_score)
        write_json(folder / ANALYSIS, analysis)
        if worst:
            save_worst(folder / WORST, worst, min_score)


def _load(
    context: StageContext, setup: Setup, stage: Stage | None, refinement: Refinement | None
) -> tuple[Runner, Refiner | None]:
    runner = for_prediction(context.load(setup, stage))
    return runner, saved_refiner(refinement, context, runner) if refinement else None


def _predict_share(
    rank: Rank,
    load: Callable[[], tuple[Runner, Refiner | None]],
    predict: Callable[..., list[Images]],
    images: Images,
    loaded: tuple[Runner, Refiner | None] | None = None,
) -> list[Images]:
    """Lightning's own sampler would repeat images to give every process the same number."""
    share = images[len(images) * rank.index // rank.size : len(images) * (rank.index + 1) // rank.size]
    runner, refiner = loaded or load()
    return predict(runner, share, refiners=(None, refiner) if refiner else (None,))


def _store_scores(path: Path, scores: dict[str, Any]) -> None:
    write_json(path, {"scores": scores, "checksum": digest(scores)})
    remove_drafts(path)


def _stored_scores(path: Path) -> dict[str, Any] | None:
    """None if the file is missing or damaged."""
    with suppress(FileNotFoundError, UserError, TypeError, KeyError):
        stored = read_json(path)
        if stored["checksum"] == digest(stored["scores"]):
            return stored["scores"]
    return None
