"""What a generator is."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import PIL.Image

from gipl.config.schema import QWEN_SIDES, Config
from gipl.data.records import Box, Image, Images
from gipl.runs.orders import Order


class Made(NamedTuple):
    picture: PIL.Image.Image
    boxes: tuple[Box, ...] = ()  # none: the detector will look for the objects


class Declined(Exception):
    """This order gets no image, and is not tried again. The text says why, in a few words."""


class Generator(ABC):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.charged = 0  # the requests of this command that were, or may have been, billed

    def prepare(self) -> None:  # noqa: B027  # most need nothing
        """Check and fetch, before the queue, what a job will need."""

    @abstractmethod
    def make(self, order: Order, support: Images) -> Made:
        """A variation of `order.source`, which is one of the support images."""


def size_like(source: Image, side: int) -> tuple[int, int]:
    """The source's shape, with about the area of a square of this side, in multiples of 32.

    The sides are rounded up, or down where that would pass the largest area that Qwen takes.
    """
    shape = math.sqrt(min(4.0, max(0.25, source.width / source.height)))
    up, down = ((32 * snap(side * shape / 32), 32 * snap(side / shape / 32)) for snap in (math.ceil, math.floor))
    return up if math.prod(up) <= QWEN_SIDES[1] ** 2 else down
