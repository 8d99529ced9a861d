"""The one interface to every detector, and the training logic that they share."""

import hashlib
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import PIL.Image
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gipl.detectors.features import FeatureCache
from gipl.detectors.hardware import Hardware
from gipl.detectors.tensors import Candidates, Example
from gipl.errors import UserError
from gipl.files import digest
from gipl.runs.specs import RESULTS_VERSION, Adapters, Group, ModelSpec, Recipe
from gipl.runs.weights import Pretrained

RAMP = 0.05  # the share of a stage's or round's steps over which the rate rises, before its cosine decay
LOWER_THE_RATES = (
    "Lower the rates in use (detector.lr, class_lr, backbone_lr or lora_lr), or use train.precision=float32."
)


class Detector(LightningModule, ABC):
    """A subclass builds its network in `__init__`, sets the attributes and writes three methods."""

    # The prefixes of the parameter names in each group. A parameter in no group never trains.
    groups: ClassVar[Mapping[Group, tuple[str, ...]]]
    # A pattern for the whole names of the linear and convolution layers that LoRA may adapt.
    lora_layers: ClassVar[str]
    # And one for the blocks that `train.checkpointing` computes again, in place of keeping their activations.
    blocks: ClassVar[str]
    resampling: ClassVar = PIL.Image.Resampling.BICUBIC
    # The most objects that it can find in one image.
    candidate_count: int

    def __init__(self, spec: ModelSpec, base: Pretrained, hardware: Hardware) -> None:
        super().__init__()
        self.spec, self.base, self.hardware = spec, base, hardware
        self.features = FeatureCache()
        self.adapters: Adapters | None = None
        self.recipe: Recipe | None = None
        self.steps_before = 0  # those of its stage that an earlier process took
        self.changed: set[str] = set()  # the parameters that are not as pretrained, or soon will not be

    @abstractmethod
    def input_size(self, width: int, height: int) -> tuple[int, int]:
        """The width and height to which an image of this size is resized."""

    @abstractmethod
    def losses(self, batch: Sequence[Example]) -> dict[str, Tensor]:
        """The weighted terms of the loss."""

    @abstractmethod
    def propose(self, pixels: Tensor) -> Candidates:
        """The candidates for one resized image, with boxes as fractions of its width and height."""

    @torch.no_grad()
    def candidates(self, pixels: Tensor, width: int, height: int) -> Candidates:
        """The candidates in the pixels of the original image, on the CPU. The module keeps its mode."""
        with self._evaluating():
            found = self.propose(pixels)
        boxes = found.boxes.float().cpu().clamp(0, 1) * torch.tensor([width, height, width, height])
        visible = (boxes[:, 2:] - boxes[:, :2] > 0.1).all(dim=1)
        if not (visible.any() and found.boxes.isfinite().all() and found.scores.isfinite().all()):
            raise UserError(f"The model's boxes are empty or not finite, so its training diverged. {LOWER_THE_RATES}")
        return replace(found, boxes=boxes).rows(visible)

    def backbone_features(self, backbone: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
        """`backbone` on pixels from 0 to 1, computed once per input for as long as its weights are as pretrained."""

        def compute() -> Tensor:
            with self.hardware.autocast():
                return backbone(pixels.to(self.device)[None] / 255).to(self.hardware.dtype).contiguous()

        if not self.is_pretrained("backbone"):
            return compute()

        def frozen() -> Tensor:
            with torch.no_grad(), self._evaluating():  # a feature that is kept must hold no dropout
                return compute()

        if self.training and self.recipe and self.recipe.augment.changes_images:  # they never come again
            return frozen()
        content = hashlib.sha256(pixels.contiguous().numpy().data).hexdigest()
        model = [RESULTS_VERSION, self.spec.target, self.spec.image_size, self.base.identity.digest]
        key = digest([model, self.hardware.arithmetic, pixels.shape, content])
        return self.features.get(key, frozen, self.training)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        if not self.training:
            yield
            return
        self.eval()
        yield
        self.train()

    def train(self, mode: bool = True) -> Self:
        """A tower that is still as pretrained has no dropout, whether or not its output is cached."""
        super().train(mode)
        for tower in ("backbone", "text"):
            if mode and tower in self.groups and self.is_pretrained(tower):
                for prefix in self.groups[tower]:
                    self.get_submodule(prefix.removesuffix(".")).eval()
        return self

    def save_memory(self) -> None:
        for name, module in self.named_modules():
            if re.fullmatch(self.blocks, name):
                module.forward = partial(checkpoint, module.forward, use_reentrant=False)

    def is_pretrained(self, group: Group) -> bool:
        return not any(name.startswith(self.groups[group]) for name in self.changed)

    def weights(self) -> Iterator[tuple[str, Group | None, nn.Parameter]]:
        """Each parameter with its group, under the name that it has with or without adapters around its layer."""
        for name, parameter in self.named_parameters():
            group = next((group for group, prefixes in self.groups.items() if name.startswith(prefixes)), None)
            yield name.replace(".base_layer.", "."), "adapters" if ".lora_" in name else group, parameter

    def prepare_to_train(self, recipe: Recipe, steps_before: int = 0) -> None:
        self.recipe, self.steps_before = recipe, steps_before
        for name, group, parameter in self.weights():
            parameter.requires_grad_(group in recipe.rates)
            if parameter.requires_grad:
                self.changed.add(name)
        self.train()

    def configure_optimizers(self) -> Any:
        assert self.recipe is not None
        steps, ramp = self.recipe.steps, max(1.0, RAMP * self.recipe.steps)
        groups = [
            {"params": [parameter for _, group, parameter in self.weights() if group == name], "lr": rate}
            for name, rate in self.recipe.rates.items()
        ]
        optimizer = torch.optim.AdamW(groups, weight_decay=self.recipe.weight_decay, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min(1.0, (step + 1) / ramp) * (1 + math.cos(math.pi * step / steps)) / 2
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        assert self.recipe is not None
        # Lightning's own clipping refuses a fused optimiser.
        nn.utils.clip_grad_norm_([p for group in optimizer.param_groups for p in group["params"]], self.recipe.clip)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # each detector moves what it needs

    def training_step(self, batch: Sequence[Example]) -> dict[str, Any]:
        """The loss, and what else belongs in its curve."""
        terms = self.losses(batch)
        loss = torch.stack(list(terms.values())).sum()
        if not loss.isfinite():
            shown = ", ".join(f"{name} {value.item():.4g}" for name, value in terms.items())
            step = self.steps_before + self.global_step + 1
            raise UserError(f"The loss is not finite at step {step} ({shown}). {LOWER_THE_RATES}")
        rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        return {"loss": loss, **{name: term.detach() for name, term in terms.items()}, "class_lr": rate}
