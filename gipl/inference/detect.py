"""Prediction over many images."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain

import PIL.Image
from torch import Tensor

from gipl.chunks import chunks
from gipl.data.images import load_image, without_pillows_limit
from gipl.data.records import Box, Image, Images, confident
from gipl.data.tiles import Window, merge, windows
from gipl.inference.runner import Runner
from gipl.nn.resizing import Picture
from gipl.nn.tensors import Candidates
from gipl.terminal import progress

Input = tuple[PIL.Image.Image, Tensor]  # a picture or tile, and what the detector gets of it
Refine = Callable[[Picture, Candidates], Candidates]  # a second stage
OUT_OF_MEMORY = "The GPU has too little free memory to predict on one image. Free some, or use the CPU."


def detect(
    runner: Runner,
    images: Images,
    nms: float,
    max_detections: int,
    title: str | None = None,
    min_score: float | None = None,
    load: Callable[[Image], PIL.Image.Image] | None = None,
    refiners: Sequence[Refine | None] = (None,),
) -> list[Images]:
    """For each of the `refiners`, the images with the boxes found in place of their own. None is the detector alone.

    An image gets its best `max_detections` boxes or, given a `min_score`, every box that reaches that, however many.
    Each is decoded once, whatever its tiles. Without a `title`, no progress is shown. `load` is for images that are
    not files.
    """

    def inputs(image: Image, grid: list[Window]) -> Iterator[Input]:
        picture = (load or load_image)(image)
        for window in grid:
            with without_pillows_limit:
                tile = picture if len(grid) == 1 else picture.crop(window)
            yield tile, runner.resize(tile)

    def in_batch(batch: list[Input]) -> Iterator[tuple[PIL.Image.Image, Candidates]]:
        tiles, pixels = zip(*batch, strict=True)
        return zip(tiles, runner.candidates(pixels, [tile.size for tile in tiles]), strict=True)

    def in_tile(is_alone: bool) -> list[tuple[Box, ...]]:
        tile, candidates = next(ready)
        limit = None if is_alone else len(candidates.boxes)  # a tile holds no more objects than that
        most = min(max_detections, limit or max_detections)
        outputs = [refine(tile, candidates) if refine else candidates for refine in refiners]
        advance()
        return [output.detections(nms, most, uncapped_from)[:limit] for output in outputs]

    def merged(image: Image, grid: list[Window], found: Sequence[tuple[Box, ...]]) -> Image:
        boxes = merge(image, list(zip(grid, found, strict=True)))
        if min_score is None:
            return replace(image, boxes=boxes[:max_detections])
        return confident((replace(image, boxes=boxes),), min_score)[0]

    def one(image: Image, grid: list[Window]) -> list[Image]:
        return [merged(image, grid, found) for found in zip(*(in_tile(len(grid) == 1) for _ in grid), strict=True)]

    uncapped_from = math.inf if min_score is None else min_score
    grids = [windows(image, runner.detector.spec.tiling) for image in images]
    bar = progress(title, sum(map(len, grids))) if title else nullcontext(lambda: None)
    with bar as advance, ThreadPoolExecutor(1) as decoder, runner.hardware.in_use(OUT_OF_MEMORY):
        batches = chunks(chain.from_iterable(map(inputs, images, grids)), runner.batch_size)
        if runner.hardware.device != "cpu":  # a CPU's cores are all busy, and would wait for each other
            batches = _one_ahead(batches, decoder)
        ready = chain.from_iterable(map(in_batch, batches))
        by_image = list(map(one, images, grids))
    return [tuple(own[index] for own in by_image) for index in range(len(refiners))]


def _one_ahead(inputs: Iterator[list[Input]], decoder: Executor) -> Iterator[list[Input]]:
    """The next batch is decoded while the detector works on this one."""
    coming = decoder.submit(next, inputs, None)
    while (ready := coming.result()) is not None:
        coming = decoder.submit(next, inputs, None)
        yield ready
