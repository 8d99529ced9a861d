"""Prediction over many images."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain

import PIL.Image
from torch import Tensor

from gipl.data.images import load_image, without_pillows_limit
from gipl.data.records import Image, Images, confident
from gipl.data.tiles import Window, merge, windows
from gipl.inference.runner import Runner
from gipl.terminal import progress


def detect(
    runner: Runner,
    images: Images,
    nms: float,
    max_detections: int,
    title: str | None = None,
    min_score: float | None = None,
    load: Callable[[Image], PIL.Image.Image] | None = None,
) -> Images:
    """The same images, with the detector's boxes in place of their own. Each is decoded once, whatever its tiles.

    An image gets its best `max_detections` boxes or, given a `min_score`, every box that reaches that, however many.
    Without a `title`, no progress is shown. `load` is for images that are not files.
    """

    def inputs(image: Image, grid: list[Window]) -> Iterator[Tensor]:
        picture = (load or load_image)(image)
        for window in grid:
            with without_pillows_limit:
                tile = picture if len(grid) == 1 else picture.crop(window)
            yield runner.resize(tile)

    def one(image: Image, grid: list[Window]) -> Image:
        found = []
        for window in grid:
            left, top, right, bottom = window
            candidates = runner.candidates(next(ready), right - left, bottom - top)
            limit = None if len(grid) == 1 else len(candidates.boxes)  # a tile holds no more objects than that
            own = candidates.detections(nms, min(max_detections, limit or max_detections), uncapped_from)
            found.append((window, own[:limit]))
            advance()
        boxes = merge(image, found)
        if min_score is None:
            return replace(image, boxes=boxes[:max_detections])
        return confident((replace(image, boxes=boxes),), min_score)[0]

    uncapped_from = math.inf if min_score is None else min_score
    grids = [windows(image, runner.detector.spec.tiling) for image in images]
    bar = progress(title, sum(map(len, grids))) if title else nullcontext(lambda: None)
    with bar as advance, ThreadPoolExecutor(1) as decoder:
        ready: Iterator[Tensor] = chain.from_iterable(map(inputs, images, grids))
        if runner.hardware.device != "cpu":  # a CPU's cores are all busy, and would wait for each other
            ready = _one_ahead(ready, decoder)
        return tuple(map(one, images, grids))


def _one_ahead(inputs: Iterator[Tensor], decoder: Executor) -> Iterator[Tensor]:
    """The next is decoded while the detector works on this one."""
    coming = decoder.submit(next, inputs, None)
    while (pixels := coming.result()) is not None:
        coming = decoder.submit(next, inputs, None)
        yield pixels
