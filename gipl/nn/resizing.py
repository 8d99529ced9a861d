"""Resizing and cropping a picture: by Pillow or, during an export, by operators that compute the same."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import PIL.Image
import torch
from PIL.Image import Resampling
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from gipl.data.images import without_pillows_limit
from gipl.nn.loops import map_batches

MAX_SIDE = 2400  # px: a larger picture is reduced once, and not for each crop
CUBIC = -0.5  # the coefficient of Pillow's bicubic filter
ONNX_MODES = {Resampling.BICUBIC: "cubic", Resampling.BILINEAR: "linear"}


@dataclass(frozen=True)
class TracedPicture:
    """Takes a PIL image's place during an export."""

    pixels: Tensor  # uint8, 3 x height x width

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[2], self.pixels.shape[1]


Picture = PIL.Image.Image | TracedPicture


def resized(
    picture: Picture,
    size: tuple[int, int],
    resampling: Resampling = Resampling.BICUBIC,
    reducing_gap: float | None = None,
) -> Tensor:
    """The picture as uint8 RGB of this width and height. `reducing_gap` is Pillow's shortcut for large pictures."""
    if isinstance(picture, PIL.Image.Image):
        return pil_to_tensor(picture.resize(size, resampling, reducing_gap=reducing_gap)).contiguous()
    shape = (1, 3, size[1], size[0])
    settings: Any = {"mode": ONNX_MODES[resampling], "antialias": 1, "cubic_coeff_a": CUBIC, "exclude_outside": 1}
    inputs = (picture.pixels[None], None, None, torch.tensor(shape))
    return torch.onnx.ops.symbolic("Resize", inputs, settings, dtype=torch.uint8, shape=shape)[0]


def cropper(picture: Picture, side: int) -> Callable[[Tensor], Tensor]:
    """A function from N boxes to their bicubic crops: uint8, N x 3 x side x side. Outside the picture is black."""
    factor = (max(picture.size) + MAX_SIDE - 1) // MAX_SIDE
    if isinstance(picture, PIL.Image.Image):
        reduced = picture.reduce(factor) if factor > 1 else picture
        return lambda boxes: torch.stack([_crop(reduced, box, side) for box in (boxes / factor).tolist()])
    width, height = ((length + factor - 1) // factor for length in picture.size)
    pixels = resized(picture, (width, height), Resampling.BILINEAR)
    scale = torch.tensor([width, height] * 2) / torch.tensor(picture.size * 2)
    return lambda boxes: map_batches(lambda box: _traced_crop(pixels, box[0], side)[None], boxes * scale, 1)


def _crop(picture: PIL.Image.Image, box: list[float], side: int) -> Tensor:
    left, top, right, bottom = box
    x, y = math.floor(left), math.floor(top)
    with without_pillows_limit:
        crop = picture.crop((x, y, math.ceil(right), math.ceil(bottom)))
    within = (left - x, top - y, right - x, bottom - y)
    return pil_to_tensor(crop.resize((side, side), Resampling.BICUBIC, within, reducing_gap=3))


def _traced_crop(pixels: Tensor, box: Tensor, side: int) -> Tensor:
    """ONNX cannot resize a box that lies between pixels as Pillow does, so the filter is applied as two matrices."""
    rows, down = _filter(box[1], box[3], pixels.shape[1], side)
    columns, across = _filter(box[0], box[2], pixels.shape[2], side)
    inside = pixels.index_select(1, rows).index_select(2, columns).float()
    return (down @ inside @ across.T).round().clamp(0, 255).to(torch.uint8)


def _filter(start: Tensor, end: Tensor, length: int, side: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the pixels from `start` to `end`, and their weights in each of the `side` pixels of the crop."""
    count: Any = (end.ceil() - start.floor()).long().item()
    torch._check(count >= 1)
    sources, step = start.floor() + torch.arange(count), (end - start) / side
    centres = start + (torch.arange(side)[:, None] + 0.5) * step
    x = (sources + 0.5 - centres).abs() / step.clamp(min=1)
    weights = torch.where(
        x < 1, ((CUBIC + 2) * x - (CUBIC + 3)) * x * x + 1, CUBIC * (x - 1) * (x - 2).clamp(max=0) ** 2
    )
    inside = sources.clamp(min=0).minimum(torch.tensor(length) - 1.0)
    return inside.long(), weights / weights.sum(dim=1, keepdim=True) * (inside == sources)
