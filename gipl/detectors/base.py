"""The interface of every detector."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import groupby
from typing import Self

import PIL.Image
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from gipl.config.fields import Group
from gipl.hub.specs import Adapters, ModelSpec
from gipl.hub.weights import Pretrained
from gipl.nn.loss_term import Term
from gipl.nn.pretrained import pretrained_size
from gipl.nn.tensors import Candidates, Example

TOWERS: tuple[Group, ...] = ("backbone", "text")


class Detector(nn.Module, ABC):
    """A subclass builds its network in `__init__`, sets `groups`, and writes `decode` and `losses`.

    `forward` is a pure function of a batch. The device, the feature cache and the CPU's packed weights are added from
    outside, by `gipl.inference`.
    """

    # For each group, the prefixes of its parameters' names. A parameter in no group never trains. Only the parameters
    # that train are saved, so all those outside "classes" must start from the same values every time.
    groups: Mapping[Group, tuple[str, ...]]
    lora_layers = ".*"  # a pattern for the full names of the linear and convolution layers that LoRA may adapt
    class_rows = ".*"  # a pattern for the parameters in "classes" whose first axis is the class, for `init_from`
    blocks = ""  # a pattern for the full names of the modules that `train.checkpointing` computes twice
    resampling = PIL.Image.Resampling.BICUBIC
    caches_features = False  # whether to cache the output of `encode` while the backbone is as pretrained
    masks_padding = False  # whether `decode_each` takes images of different sizes
    default_size = 800  # where neither the settings nor the weights give an image size
    rare_operators: tuple[str, ...] = ()  # those that it trains with, and that Apple's GPU may lack

    def __init__(self, spec: ModelSpec, base: Pretrained) -> None:
        super().__init__()
        self.spec, self.base = spec, base
        self.precision = torch.float32  # of the layers that run under `autocast`
        self.is_batched = False  # a GPU needs batches. A CPU gains nothing from them, and would compute their padding
        self.adapters: Adapters | None = None
        self.changed: set[str] = set()  # the parameters that differ from the pretrained ones, or are about to train
        self._image_size = spec.image_size or pretrained_size(base)

    @property
    def image_size(self) -> int:
        return self._image_size or self.default_size

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        """The width and height to which an image of this size is resized."""
        return self.image_size, self.image_size

    def forward(self, pixels: Tensor) -> Candidates:
        """The candidates for a batch of resized images: float32, images x 3 x height x width, RGB from 0 to 1."""
        return self.decode(self.encode(pixels), (pixels.shape[2], pixels.shape[3]))

    def pad(self, pixels: Tensor) -> Tensor:
        """Any padding that `encode` would add first. Images that it brings to one size can share a batch."""
        return pixels

    def encode(self, pixels: Tensor) -> Tensor:
        """The first half of `forward`. It may use only the backbone's weights."""
        return pixels

    def frozen_depth(self) -> int:
        """How many of the backbone's first blocks are as pretrained, if `encode` can be split after them.

        A detector that returns more than 0 also writes the next two methods, and those blocks' output is cached.
        """
        return 0

    def encode_until(self, depth: int, pixels: Tensor) -> Tensor:
        raise NotImplementedError

    def encode_from(self, depth: int, hidden: Tensor) -> Tensor:
        raise NotImplementedError

    @abstractmethod
    def decode(self, features: Tensor, size: tuple[int, int]) -> Candidates:
        """The second half of `forward`, for inputs of this height and width. Boxes are xyxy fractions of the input."""

    def decode_each(self, features: Sequence[Tensor], sizes: Sequence[tuple[int, int]]) -> Candidates:
        """`decode` for images with an `encode` output each. They are of one size, unless `masks_padding`."""
        return self.decode(torch.cat(list(features)), sizes[0])

    @abstractmethod
    def losses(self, features: Sequence[Tensor], batch: Sequence[Example]) -> Mapping[str, Term | Tensor]:
        """The weighted terms of the loss. Images may differ in size, so each has its own `encode` output.

        A plain tensor counts as a mean over the images.
        """

    def passes(self, sizes: Sequence[tuple[int, ...]], padded: bool = False) -> list[list[int]]:
        """The indices of the images that go through the network together: those of one size, or all if `padded`."""
        if not self.is_batched:
            return [[at] for at in range(len(sizes))]
        by_size = sorted(range(len(sizes)), key=sizes.__getitem__)
        return [by_size] if padded else [list(alike) for _, alike in groupby(by_size, sizes.__getitem__)]

    def precompute(self) -> None:
        """Called after `changed` has grown, so that a detector can keep or drop what its frozen parts always give."""

    def autocast(self) -> AbstractContextManager[object]:
        """Mixed precision, where the run uses it. Box arithmetic and losses belong outside it."""
        device = next(self.parameters()).device.type
        return nullcontext() if self.precision == torch.float32 else torch.autocast(device, self.precision)

    def train(self, mode: bool = True) -> Self:
        """Towers that are as pretrained get no dropout. BatchNorm keeps its statistics, since those are not saved."""
        super().train(mode)
        if mode:
            frozen = tuple(p for part in TOWERS if self.is_pretrained(part) for p in self.groups.get(part, ()))
            for name, module in self.named_modules():
                module.training = not (f"{name}.".startswith(frozen) or isinstance(module, _BatchNorm))
        return self

    def enable_checkpointing(self) -> None:
        for name, module in self.named_modules():
            if name and re.fullmatch(self.blocks, name):
                module.forward = partial(checkpoint, module.forward, use_reentrant=False)

    def is_pretrained(self, group: Group) -> bool:
        return not any(name.startswith(self.groups.get(group, ())) for name in self.changed)

    def weights(self) -> Iterator[tuple[str, Group | None, nn.Parameter]]:
        """Each parameter with its group. Its name is the same whether or not its layer has adapters."""
        for name, parameter in self.named_parameters():
            group = next((group for group, prefixes in self.groups.items() if name.startswith(prefixes)), None)
            yield name.replace(".base_layer.", "."), "adapters" if ".lora_" in name else group, parameter

    def unfreeze(self, groups: Container[Group]) -> None:
        """Let these groups train, and no others."""
        for name, group, parameter in self.weights():
            if parameter.requires_grad_(group in groups).requires_grad:
                self.changed.add(name)
        self.precompute()
        self.train()
