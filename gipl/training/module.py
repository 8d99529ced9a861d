"""The LightningModule that trains any detector."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from gipl.config.component import Component
from gipl.errors import UserError
from gipl.inference.runner import LOWER_THE_RATES, Runner
from gipl.nn.loss_term import Term
from gipl.nn.tensors import Example
from gipl.store.curves import Point
from gipl.training.loader import Part
from gipl.training.recipe import Recipe


def optimizer_and_schedule(
    groups: list[dict[str, Any]],
    optimizer: Component,
    schedule: Component,
    weight_decay: float,
    steps: int,
    fused: bool = True,
) -> tuple[Optimizer, LRScheduler]:
    peaks = [group["lr"] for group in groups]
    built = optimizer.build(Optimizer, groups, weight_decay=weight_decay, fused=fused)
    # torch's schedules have two names for their length.
    return built, schedule.build(LRScheduler, built, max_lr=peaks, total_steps=steps, T_max=steps)


class DetectorModule(LightningModule):
    def __init__(self, runner: Runner, recipe: Recipe, steps_before: int = 0) -> None:
        """`steps_before` are the steps of the stage that an earlier process took."""
        super().__init__()
        self.runner, self.detector, self.recipe, self.steps_before = runner, runner.detector, recipe, steps_before
        self.detector.unfreeze(recipe.learning_rates)
        # Of the step under way, or the last one.
        self.counts: dict[str, Tensor] = {}
        self.part_losses: list[Tensor] = []
        self.losses: dict[str, Tensor] = {}
        self.rate = 0.0

    def configure_optimizers(self) -> Any:
        recipe = self.recipe
        groups = [
            {"params": parameters, "lr": rate}
            for name, rate in recipe.learning_rates.items()
            if (parameters := [parameter for _, group, parameter in self.detector.weights() if group == name])
        ]
        if not groups:
            raise UserError("No weight of the detector would train. Check its groups, detector.parts and freeze.")
        # A fused optimiser undoes float16's loss scaling itself, and so only after the gradients have been clipped.
        fused = self.runner.hardware.precision != "float16"
        optimizer, schedule = optimizer_and_schedule(
            groups, recipe.optimizer, recipe.schedule, recipe.weight_decay, recipe.steps, fused
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        # Lightning's own clipping refuses a fused optimiser.
        nn.utils.clip_grad_norm_([p for group in optimizer.param_groups for p in group["params"]], self.recipe.clip)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # pixels whose features are cached never need to move

    def training_step(self, part: Part) -> Tensor:
        """Every term is divided by its count in the whole batch, so ranks and parts add up to one process's loss."""
        terms = self._terms(part.examples)
        if not part.index:
            self.counts, self.part_losses = self._counts(terms, part), []
        losses = torch.stack([term.over(self.counts[name]) for name, term in terms.items()])
        self.part_losses.append(losses.detach())
        if part.is_last:
            whole = self._over_ranks(torch.stack(self.part_losses).sum(dim=0))
            self.losses = dict(zip(("loss", *terms), (whole.sum(), *whole), strict=True))
            self.rate = self.trainer.optimizers[0].param_groups[0]["lr"]
            if self.recipe.callbacks or self.trainer.loggers:  # only the user's own read these
                logged = {**self.losses, "class_lr": self.rate}
                self.log_dict({f"train/{name}": value for name, value in logged.items()}, batch_size=1)
        return losses.sum() * self.trainer.world_size * len(part.parts)  # DDP and Lightning take means over those

    def last_point(self) -> Point:
        """The step that has just ended, for its curve. Reading it waits for the GPU, so it comes after the update."""
        point = dict(zip(self.losses, torch.stack(list(self.losses.values())).tolist(), strict=True))
        if not math.isfinite(point["loss"]):
            shown = ", ".join(f"{name} {value:.4g}" for name, value in point.items() if name != "loss")
            step = self.steps_before + self.global_step
            raise UserError(f"The loss is not finite at step {step} ({shown}). {LOWER_THE_RATES}")
        return {**point, "class_lr": self.rate}

    def _terms(self, examples: Sequence[Example]) -> dict[str, Term]:
        return self.runner.loss_terms(examples, self.recipe.augment.changes_images)

    def _counts(self, terms: dict[str, Term], first: Part) -> dict[str, Tensor]:
        """Where a count depends on the predictions, the later parts are run once just for it, with the same noise."""
        counts = {name: term.count(list(chain(*first.parts))) for name, term in terms.items()}
        if predicted := [name for name, term in terms.items() if term.counts is not None]:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                for examples in first.parts[1:]:
                    later = self._terms(examples)
                    counts |= {name: counts[name] + later[name].count(examples) for name in predicted}
        totals = self._over_ranks(torch.cat(list(counts.values())))
        return dict(zip(counts, totals.split([len(own) for own in counts.values()]), strict=True))

    def _over_ranks(self, values: Tensor) -> Tensor:
        if self.trainer.world_size > 1:
            torch.distributed.all_reduce(values)
        return values
