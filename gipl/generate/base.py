"""The interface of every generator."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import PIL.Image

from gipl.config.method import QWEN_SIDES
from gipl.data.records import Box, Image, Images
from gipl.store.generated import GenerationRequest


class GeneratedImage(NamedTuple):
    picture: PIL.Image.Image
    boxes: tuple[Box, ...] = ()  # with none, the detector labels the image


class NoImage(Exception):
    """The request gets no image, and is not tried again. The text says why, in a few words."""


class Generator(ABC):
    def prepare(self) -> None:  # noqa: B027  # most need nothing
        """Check and download what `make` will need. It runs before any job is queued."""

    @abstractmethod
    def make(self, request: GenerationRequest, support: Images) -> GeneratedImage:
        """A variation of `request.source`, which is one of the support images. Seed it with `request.seed`."""


def size_like(source: Image, side: int) -> tuple[int, int]:
    """The source's shape, with about the area of a square of this side, in multiples of 32.

    The sides are rounded up, or down where that would pass the largest area that Qwen takes.
    """
    shape = math.sqrt(min(4.0, max(0.25, source.width / source.height)))
    up, down = ((32 * snap(side * shape / 32), 32 * snap(side / shape / 32)) for snap in (math.ceil, math.floor))
    return up if math.prod(up) <= QWEN_SIDES[1] ** 2 else down
