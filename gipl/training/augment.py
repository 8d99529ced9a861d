"""Mosaic, colour jitter, mix-up, crops and shrinking. Each leaves an image at its size, so they suit any detector."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision.ops import box_area
from torchvision.transforms.v2.functional import pil_to_tensor, resize, to_pil_image

from gipl.config.method import Augment
from gipl.nn.tensors import Example

GREY = 114
MIN_VISIBLE = 0.5  # the share of an object that must stay visible; a smaller part becomes an ignored region
COLOUR_SHIFTS = (7, 30, 30)  # the most that hue, saturation and value move, out of 256
SMALLEST = 0.6  # a crop's side or a shrunk image's, as a share of the whole

Area = tuple[int, int, int, int]


def augmented(example: Example, another: Callable[[], Example], shares: Augment, rng: np.random.Generator) -> Example:
    """`another` gives the images to combine it with."""
    _, height, width = example.pixels.shape
    whole = (0, 0, width, height)

    def anywhere(source: Example, scale: float) -> Example:
        spare = np.array([width, height]) - scale * _fitted(source, width, height)
        return _placed(source, scale, spare * rng.random(2), whole, example)

    if rng.random() < shares.mosaic:
        example = _mosaic([example, another(), another(), another()], rng)
    if rng.random() < shares.colour:
        example = replace(example, pixels=_jittered(example.pixels, rng))
    if rng.random() < shares.mixup:
        other = anywhere(another(), rng.uniform(0.5, 1.5))
        example = _together([example, other], ((example.pixels.short() + other.pixels) // 2).byte())
    # Cropping and shrinking are one change of scale, so that a crop is not blown up only to be shrunk.
    scale = 1 / rng.uniform(SMALLEST, 1) if rng.random() < shares.crop else 1.0
    scale *= rng.uniform(SMALLEST, 1) if rng.random() < shares.shrink else 1.0
    return example if scale == 1 else anywhere(example, scale)


def _fitted(source: Example, width: int, height: int) -> np.ndarray:
    size = np.array([source.pixels.shape[2], source.pixels.shape[1]])
    return size * min(width / size[0], height / size[1])


def _placed(source: Example, scale: float, corner: np.ndarray, area: Area, like: Example) -> Example:
    """`source`, fitted into `like` and scaled, at `corner` of a grey image of that size. Only `area` shows it."""
    _, height, width = like.pixels.shape
    size, corner = (scale * _fitted(source, width, height)).round().astype(int).clip(1), corner.round().astype(int)
    start = np.maximum(corner, area[:2])
    end = np.maximum(start, np.minimum(corner + size, area[2:]))
    pixels, scaled = torch.full_like(like.pixels, GREY), resize(source.pixels, size[::-1].tolist())
    (left, top), (right, bottom) = start - corner, end - corner
    pixels[:, start[1] : end[1], start[0] : end[0]] = scaled[:, top:bottom, left:right]

    def relative(pair: np.ndarray) -> Tensor:
        return torch.tensor(pair / [width, height]).float().repeat(2)

    moved = torch.cat([source.boxes, source.ignored]) * relative(size) + relative(corner)
    cut = moved.clamp(relative(start), relative(end))
    share = box_area(cut) / box_area(moved)
    is_object = (share >= MIN_VISIBLE) & (torch.arange(len(cut)) < len(source.boxes))
    return Example(pixels, cut[is_object], source.labels[is_object[: len(source.boxes)]], cut[~is_object & (share > 0)])


def _together(parts: Sequence[Example], pixels: Tensor) -> Example:
    joined = (torch.cat([getattr(part, name) for part in parts]) for name in ("boxes", "labels", "ignored"))
    boxes, labels, ignored = joined
    return Example(pixels, boxes, labels, ignored)


def _mosaic(four: Sequence[Example], rng: np.random.Generator) -> Example:
    """Four images at half size, which meet at a random point near the middle."""
    _, height, width = four[0].pixels.shape
    x, y = (int(side * rng.uniform(0.25, 0.75)) for side in (width, height))
    areas = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    pixels, parts = four[0].pixels.clone(), []
    for source, area, before in zip(four, areas, ((1, 1), (0, 1), (1, 0), (0, 0)), strict=True):
        parts.append(_placed(source, 0.5, (x, y) - _fitted(source, width, height) / 2 * before, area, four[0]))
        left, top, right, bottom = area
        pixels[:, top:bottom, left:right] = parts[-1].pixels[:, top:bottom, left:right]
    return _together(parts, pixels)


def _jittered(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """Each of hue, saturation and value moves half the time."""
    shifts = (rng.uniform(-1, 1, 3) * COLOUR_SHIFTS * rng.integers(2, size=3)).round().astype(int)
    hue, *others = np.arange(256) + shifts[:, None]
    table = np.concatenate([hue % 256, *others]).clip(0, 255).tolist()
    picture: PIL.Image.Image = to_pil_image(pixels)
    return pil_to_tensor(picture.convert("HSV").point(table).convert("RGB")).contiguous()
