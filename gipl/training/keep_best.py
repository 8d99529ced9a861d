"""The callback that ends a stage with the best of its checkpoints, and not the last."""

import math
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from gipl.data.records import Images
from gipl.evaluation.coco_scores import coco_scores
from gipl.inference.detect import detect
from gipl.terminal import say
from gipl.training.datamodule import SupportData
from gipl.training.recipe import Selection
from gipl.training.resume import Resume


class KeepBest(Callback):
    """Scores evenly spaced steps by AP50, in the first process only. A tie goes to the later step."""

    def __init__(self, data: SupportData, selection: Selection, images: Images) -> None:
        self.data, self.selection, self.images = data, selection, images
        steps, count = data.recipe.steps, selection.checkpoints
        self.due = {math.ceil(steps * number / count) for number in range(1, count + 1)}

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_due(trainer):  # an earlier process was stopped while it scored this step
            self._score()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self._is_due(trainer):
            with Resume.of(trainer).stoppable(trainer):
                self._score()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            for name, tensor in self.data.state.best.items():
                self.data.detector.get_parameter(name).data.copy_(tensor)
            say(f"Keeping the weights of step {self.data.state.best_step}.")

    def _is_due(self, trainer: Trainer) -> bool:
        return trainer.is_global_zero and self.data.state.step in self.due - self.data.state.step_scores.keys()

    def _score(self) -> None:
        state, detector, max_detections = self.data.state, self.data.detector, self.selection.max_detections
        [found] = detect(
            self.data.predictor.runner, self.images, self.selection.nms, max_detections, f"Scoring step {state.step}"
        )
        state.step_scores[state.step] = coco_scores(self.images, found, detector.spec.classes, max_detections)["AP50"]
        say(f"Step {state.step} has an AP50 of {state.step_scores[state.step]:.1f} on the selection images.", "dim")
        if state.best_step == state.step:
            trained = ((name, p) for name, p in detector.named_parameters() if p.requires_grad)
            state.best = {name: parameter.detach().to("cpu", copy=True) for name, parameter in trained}
