"""Input sizes for the detectors that keep an image's shape, and their padding."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import pad

LONG_SIDE = 1333 / 800  # the most that the long side may be, over `image_size`
STRIDE = 32
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]  # ImageNet's


def scale_for(width: int, height: int, image_size: int) -> float:
    # In an export, Python's `min` of two floats would keep the one that is smaller for the traced example.
    return image_size * cast(float, torch.sym_min(1 / min(width, height), LONG_SIDE / max(width, height)))


def by_short_side(width: int, height: int, image_size: int) -> tuple[int, int]:
    """The short side is rounded, and the long one follows it, rounded down."""
    short = min(width, height)
    side = max(1, round(short * scale_for(width, height, image_size)))
    most = 2 * image_size  # a sliver's short side may round up by much
    return min(most, side * width // short), min(most, side * height // short)


def padded_size(height: int, width: int) -> tuple[int, int]:
    return STRIDE * math.ceil(height / STRIDE), STRIDE * math.ceil(width / STRIDE)


def padded(images: Sequence[Tensor]) -> Tensor:
    """One batch, with zeros on the right and below up to a whole stride."""
    height, width = padded_size(*(max(image.shape[axis] for image in images) for axis in (1, 2)))
    return torch.stack([pad(image, (0, width - image.shape[2], 0, height - image.shape[1])) for image in images])


def extent(size: tuple[int, int]) -> Tensor:
    """For an image of this height and width, the factors that turn an xyxy box of fractions into one of pixels."""
    return torch.tensor([size[1], size[0]] * 2, dtype=torch.float32)
