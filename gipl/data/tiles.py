"""Cutting a large image into overlapping tiles, and merging what is found in them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import PIL.Image

from gipl.config.fields import Count, Frozen, Natural
from gipl.data.images import load_image, without_pillows_limit
from gipl.data.records import Box, Corners, Image
from gipl.errors import UserError
from gipl.files import atomic_write

MAX_TILES = 10_000  # of one image
MIN_VISIBLE = (
    0.7  # the share of an object that a tile must hold to train on it; a smaller part becomes an ignored region
)
EDGE = 0.005  # a box within this share of a tile's side from an edge, or within a pixel, may be cut by it
SAME = 0.5  # the IoU, within the area that two tiles share, above which their boxes are one object

Window = tuple[int, int, int, int]


class Tiling(Frozen):
    size: Count
    overlap: Natural


@dataclass(frozen=True)
class Tile:
    window: Window
    image: Image  # with its boxes in its own pixels


def windows(image: Image, tiling: Tiling | None) -> list[Window]:
    """A grid whose last row and column are moved back to the edge."""
    if tiling is None:
        return [(0, 0, image.width, image.height)]

    def spans(length: int) -> list[tuple[int, int]]:
        last = max(0, length - tiling.size)
        starts = [*range(0, last, tiling.size - tiling.overlap), last]
        return [(start, min(length, start + tiling.size)) for start in starts]

    columns, rows = spans(image.width), spans(image.height)
    if len(columns) * len(rows) > MAX_TILES:
        raise UserError(f"{image.path} would make over {MAX_TILES:,} tiles. Raise dataset.tile, or lower its overlap.")
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def cut(image: Image, tiling: Tiling | None, folder: Path) -> list[Tile]:
    """The tiles to learn from, as images in `folder`. An object that the grid always cuts gets a tile of its own."""
    grid = windows(image, tiling)
    if tiling is None or len(grid) == 1:
        return [Tile(grid[0], image)]
    corners = np.clip(_corners(image.boxes), 0, [image.width, image.height] * 2)
    covered = np.array([box.ignore for box in image.boxes], dtype=bool)
    tiles = []

    def add(window: Window) -> None:
        clipped = _clip(corners, window)
        shares = _areas(clipped) / _areas(corners)
        covered[shares >= MIN_VISIBLE] = True
        own = (clipped - window[:2] * 2).round(6)
        boxes = tuple(
            replace(
                image.boxes[at], xyxy=_tuple(own[at]), ignore=image.boxes[at].ignore or bool(shares[at] < MIN_VISIBLE)
            )
            for at in np.flatnonzero(shares)
        )
        path, size = folder / "{}_{}_{}_{}.png".format(*window), (window[2] - window[0], window[3] - window[1])
        tiles.append(Tile(window, replace(image, path=path, width=size[0], height=size[1], boxes=boxes)))

    for window in grid:
        add(window)
    for at in range(len(corners)):
        if not covered[at]:
            add(_around(corners[at], image, tiling.size))
    return tiles


def _around(box: np.ndarray, image: Image, size: int) -> Window:
    limits = np.array([image.width, image.height])
    sides = np.minimum(max(size, int(1.2 * (box[2:] - box[:2]).max()) + 2), limits)
    start = np.clip((box[:2] + box[2:] - sides) // 2, 0, limits - sides).astype(int)
    left, top, right, bottom = np.concatenate([start, start + sides]).tolist()
    return left, top, right, bottom


def save_tiles(image: Image, tiles: Sequence[Tile]) -> None:
    """Write those that are missing or damaged. Training must not have to decode the whole image for each tile."""
    if lacking := [tile for tile in tiles if tile.image.path != image.path and not _is_intact(tile.image.path)]:
        picture = load_image(image)
        for tile in lacking:
            with without_pillows_limit, atomic_write(tile.image.path) as draft:
                picture.crop(tile.window).save(draft, compress_level=1)


def _is_intact(path: Path) -> bool:
    try:
        with without_pillows_limit, PIL.Image.open(path, formats=["PNG"]) as file:
            file.verify()  # by its checksums, without decoding it
    except (OSError, SyntaxError, IndexError):
        return False
    return True


def merge(image: Image, found: Sequence[tuple[Window, Sequence[Box]]]) -> tuple[Box, ...]:
    """Each tile's boxes as one list in the image's pixels, best first, with each object once.

    Two boxes of one tile are never merged: objects that lie side by side at an angle have much the same upright box.
    """
    if len(found) == 1:
        return tuple(found[0][1])
    grid = np.array([window for window, _ in found])
    boxes = [box for _, own in found for box in own]
    tile = np.repeat(np.arange(len(found)), [len(own) for _, own in found])
    corners = (_corners(boxes) + np.tile(grid[tile, :2], 2)).round(6)
    is_cut = _reaches_edge(corners, grid[tile], image)

    groups = {at: [at] for at in range(len(boxes))}
    group_of = list(range(len(boxes)))
    for _, first, second in sorted(_matches(boxes, corners, tile, grid), reverse=True):
        ours, theirs = group_of[first], group_of[second]
        if not set(tile[groups[ours]]) & set(tile[groups[theirs]]):
            for at in groups[theirs]:
                group_of[at] = ours
            groups[ours] += groups.pop(theirs)

    merged = []
    for group in groups.values():
        group.sort(key=lambda at: -(boxes[at].score or 0))
        credible = [at for at in group if (boxes[at].score or 0) >= (boxes[group[0]].score or 0) / 2]
        if uncut := [at for at in credible if not is_cut[at]]:
            box = corners[uncut[0]]
        else:
            box = np.concatenate([corners[credible, :2].min(axis=0), corners[credible, 2:].max(axis=0)])
            if len(group) == 1 and not _reaches_edge(box[None], grid, image).all():
                continue  # another tile saw all of this place, and no such object in it
        merged.append(replace(boxes[group[0]], xyxy=_tuple(box)))
    return tuple(sorted(merged, key=lambda box: -(box.score or 0)))


def _matches(
    boxes: Sequence[Box], corners: np.ndarray, tile: np.ndarray, grid: np.ndarray
) -> Iterator[tuple[float, int, int]]:
    """Pairs of boxes of one kind from two tiles that agree where both tiles can see, with their IoU there."""
    kinds = np.array([2 * box.label + box.ignore for box in boxes])
    starts = np.searchsorted(tile, np.arange(len(grid) + 1))

    def seen(index: int, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        clipped = _clip(corners[starts[index] : starts[index + 1]], shared)
        rows = np.flatnonzero(_areas(clipped))
        return starts[index] + rows, clipped[rows]

    for index, window in enumerate(grid):
        shared = _clip(grid[:index], window)
        for other in np.flatnonzero(_areas(shared)):
            (rows, ours), (columns, theirs) = seen(index, shared[other]), seen(int(other), shared[other])
            common = _areas(_clip(ours[:, None], theirs))
            overlap = common / (_areas(ours)[:, None] + _areas(theirs) - common)
            for row, column in np.argwhere((overlap > SAME) & (kinds[rows, None] == kinds[columns])):
                yield float(overlap[row, column]), int(rows[row]), int(columns[column])


def _reaches_edge(corners: np.ndarray, within: np.ndarray, image: Image) -> np.ndarray:
    """Whether each box comes to an edge of its window, or past one, that is not the image's own."""
    margin = np.maximum(1, EDGE * (within[:, 2:] - within[:, :2]).max(axis=1, keepdims=True))
    room = (corners - within) * [1, 1, -1, -1]
    return ((room < margin) & (within != [0, 0, image.width, image.height])).any(axis=1)


def _corners(boxes: Sequence[Box]) -> np.ndarray:
    return np.array([box.xyxy for box in boxes], dtype=float).reshape(-1, 4)


def _tuple(corners: np.ndarray) -> Corners:
    left, top, right, bottom = corners.tolist()
    return left, top, right, bottom


def _clip(corners: np.ndarray, window: np.ndarray | Window) -> np.ndarray:
    limits = np.asarray(window)
    return np.clip(corners, np.tile(limits[..., :2], 2), np.tile(limits[..., 2:], 2))


def _areas(corners: np.ndarray) -> np.ndarray:
    return (corners[..., 2:] - corners[..., :2]).prod(axis=-1)
