"""The callback that ends a stage with the best of its checkpoints, and not the last."""

import math
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from gipl.data.records import Images
from gipl.evaluation.coco_scores import coco_scores
from gipl.evaluation.detect import detect
from gipl.runs.specs import Selection
from gipl.terminal import say
from gipl.training.datamodule import SupportData
from gipl.training.resume import Resume


class KeepBest(Callback):
    """Judges evenly spaced steps by AP50, and of equals keeps the later. Only the first process does."""

    def __init__(self, data: SupportData, selection: Selection, images: Images, resume: Resume) -> None:
        self.data, self.selection, self.images, self.resume = data, selection, images, resume
        steps, count = data.recipe.steps, selection.checkpoints
        self.due = {math.ceil(steps * number / count) for number in range(1, count + 1)}

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_due(trainer):  # an earlier process was stopped while it judged this step
            self._judge()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self._is_due(trainer):
            with self.resume.stoppable(trainer):
                self._judge()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            for name, tensor in self.data.state.best.items():
                pl_module.get_parameter(name).data.copy_(tensor)
            say(f"Keeping the weights of step {self.data.state.best_step}.")

    def _is_due(self, trainer: Trainer) -> bool:
        return trainer.is_global_zero and self.data.state.step in self.due - self.data.state.judged.keys()

    def _judge(self) -> None:
        state, detector, most = self.data.state, self.data.viewer.detector, self.selection.max_detections
        found = detect(detector, self.images, self.selection.nms, most, f"Judging step {state.step}")
        state.judged[state.step] = coco_scores(self.images, found, detector.spec.classes, most)["AP50"]
        say(f"Step {state.step} has an AP50 of {state.judged[state.step]:.1f} on the selection images.", "dim")
        if state.best_step == state.step:
            trained = ((name, p) for name, p in detector.named_parameters() if p.requires_grad)
            state.best = {name: parameter.detach().to("cpu", copy=True) for name, parameter in trained}
