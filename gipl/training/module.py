"""The LightningModule that trains any detector."""

from collections.abc import Sequence
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from gipl.config.component import Component
from gipl.errors import UserError
from gipl.inference.runner import LOWER_THE_RATES, Runner
from gipl.nn.tensors import Example
from gipl.training.recipe import Recipe


def optimizer_and_schedule(
    groups: list[dict[str, Any]], optimizer: Component, schedule: Component, weight_decay: float, steps: int
) -> tuple[Optimizer, LRScheduler]:
    peaks = [group["lr"] for group in groups]
    built = optimizer.build(Optimizer, groups, weight_decay=weight_decay, fused=True)
    # torch's schedules have two names for their length.
    return built, schedule.build(LRScheduler, built, max_lr=peaks, total_steps=steps, T_max=steps)


class DetectorModule(LightningModule):
    def __init__(self, runner: Runner, recipe: Recipe, steps_before: int = 0) -> None:
        """`steps_before` are the steps of the stage that an earlier process took."""
        super().__init__()
        self.runner, self.detector, self.recipe, self.steps_before = runner, runner.detector, recipe, steps_before
        self.detector.unfreeze(recipe.learning_rates)

    def configure_optimizers(self) -> Any:
        recipe = self.recipe
        groups = [
            {"params": parameters, "lr": rate}
            for name, rate in recipe.learning_rates.items()
            if (parameters := [parameter for _, group, parameter in self.detector.weights() if group == name])
        ]
        if not groups:
            raise UserError("No weight of the detector would train. Check its groups, detector.parts and freeze.")
        optimizer, schedule = optimizer_and_schedule(
            groups, recipe.optimizer, recipe.schedule, recipe.weight_decay, recipe.steps
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        # Lightning's own clipping refuses a fused optimiser.
        nn.utils.clip_grad_norm_([p for group in optimizer.param_groups for p in group["params"]], self.recipe.clip)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # pixels whose features are cached never need to move

    def training_step(self, batch: Sequence[Example]) -> dict[str, Any]:
        """The loss, and what else belongs in its curve."""
        terms = self.runner.losses(batch, self.recipe.augment.changes_images)
        loss = torch.stack(list(terms.values())).sum()
        if not loss.isfinite():
            shown = ", ".join(f"{name} {value.item():.4g}" for name, value in terms.items())
            step = self.steps_before + self.global_step + 1
            raise UserError(f"The loss is not finite at step {step} ({shown}). {LOWER_THE_RATES}")
        rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        outputs = {"loss": loss, **{name: term.detach() for name, term in terms.items()}, "class_lr": rate}
        if self.recipe.callbacks or self.trainer.loggers:  # only the user's own read these
            self.log_dict({f"train/{name}": value for name, value in outputs.items()}, batch_size=len(batch))
        return outputs
