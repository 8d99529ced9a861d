"""Prediction over many images."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain

from torch import Tensor

from gipl.data.images import load_image
from gipl.data.records import Image, Images, confident
from gipl.data.tiles import Window, merge, windows
from gipl.detectors.base import Detector
from gipl.detectors.views import resized
from gipl.terminal import progress


def detect(
    detector: Detector, images: Images, nms: float, max_detections: int, title: str, min_score: float | None = None
) -> Images:
    """The same images, with the detector's boxes in place of their own. Each is decoded once, whatever its tiles.

    An image gets its best `max_detections` boxes or, given a `min_score`, every box that reaches that, however many.
    """

    def inputs(image: Image, grid: list[Window]) -> Iterator[Tensor]:
        picture = load_image(image)
        for window in grid:
            yield resized(picture if len(grid) == 1 else picture.crop(window), detector)

    def one(image: Image, grid: list[Window]) -> Image:
        limit, found = None if len(grid) == 1 else detector.candidate_count, []  # a tile holds no more objects
        for window in grid:
            left, top, right, bottom = window
            candidates = detector.candidates(next(ready), right - left, bottom - top)
            own = candidates.detections(nms, min(max_detections, limit or max_detections), uncapped_from)
            found.append((window, own[:limit]))
            advance()
        boxes = merge(image, found)
        if min_score is None:
            return replace(image, boxes=boxes[:max_detections])
        return confident((replace(image, boxes=boxes),), min_score)[0]

    uncapped_from = math.inf if min_score is None else min_score
    grids = [windows(image, detector.spec.tiling) for image in images]
    with progress(title, sum(map(len, grids))) as advance, ThreadPoolExecutor(1) as decoder:
        ready: Iterator[Tensor] = chain.from_iterable(map(inputs, images, grids))
        if detector.hardware.device != "cpu":  # whose cores are all busy, and would wait for each other
            ready = _one_ahead(ready, decoder)
        return tuple(map(one, images, grids))


def _one_ahead(inputs: Iterator[Tensor], decoder: Executor) -> Iterator[Tensor]:
    """The next is decoded while the detector works on this one."""
    coming = decoder.submit(next, inputs, None)
    while (pixels := coming.result()) is not None:
        coming = decoder.submit(next, inputs, None)
        yield pixels
