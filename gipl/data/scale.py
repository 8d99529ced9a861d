"""Choosing the tiles from the given boxes, so that small objects need no setting."""

import math

import numpy as np

from gipl.config.schema import Config
from gipl.data.records import Images
from gipl.data.tiles import Tiling

TYPICAL_SIZE = 640  # stands in for an input size that only the loaded weights know
MANY = 0.3  # of the boxes
TARGET = 2.25  # tiles enlarge the small boxes to this many times `dataset.min_object_size`
MAX_ENLARGEMENT = 2.5  # of a tile's pixels, past which there is no more detail to see


def choose_tiling(config: Config, support: Images) -> Tiling | None:
    settings = config.dataset
    size = _tile_size(config, support) if settings.tile == "auto" else settings.tile
    if not size:
        return None
    overlap = size // 5 if settings.tile_overlap is None else min(settings.tile_overlap, size // 2)
    return Tiling(size=size, overlap=overlap)


def _tile_size(config: Config, support: Images) -> int | None:
    """None unless many boxes are under `min_object_size` at the detector's input, and tiles would enlarge them."""
    sides = [
        (math.sqrt((right - left) * (bottom - top)), math.sqrt(image.width * image.height))
        for image in support
        for left, top, right, bottom in (box.xyxy for box in image.objects)
    ]
    if not sides:
        return None
    (boxes, images), input_size = np.array(sides).T, config.detector.image_size or TYPICAL_SIZE
    is_small = input_size * boxes / images < config.dataset.min_object_size
    if is_small.mean() < MANY:
        return None
    size = input_size * max(np.median(boxes[is_small]) / TARGET / config.dataset.min_object_size, 1 / MAX_ENLARGEMENT)
    return 32 * math.ceil(size / 32) if 1.25 * size < np.median(images[is_small]) else None
