"""Bilinear sampling as a weighted sum of the rows of one table, which holds a row for each cell of each map.

ROIAlign, deformable convolution and deformable attention are all this. On a CPU, `embedding_bag` does it several times
faster than their own kernels, which read one channel at a time.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def is_quicker_for(values: Tensor) -> bool:
    """Whether to use `sampled`. On a GPU, callers use the operators of torch and torchvision."""
    return values.is_cpu


def _neighbours(positions: Tensor, length: Tensor | int) -> tuple[Tensor, Tensor]:
    """The cells on either side along one axis, as a new first axis, and their weights: 0 for a cell outside."""
    before = positions.detach().floor()
    cells, share = torch.stack([before, before + 1]), positions - before
    inside = (cells >= 0) & (cells < length)
    return cells.where(inside, 0).int(), torch.stack([1 - share, share]) * inside


def sampled(
    table: Tensor, x: Tensor, y: Tensor, weights: Tensor, start: Tensor, height: Tensor | int, width: Tensor | int
) -> Tensor:
    """The weighted sum over the points on the last axis, with the table's channels in that axis's place.

    A point's map lies row by row from `start` in the table. Its cells' centres are at whole numbers, with zeros around.
    """
    (columns, across), (rows, down) = _neighbours(x, width), _neighbours(y, height)
    cells = ((start + rows * width).int()[:, None] + columns).flatten(0, 1).movedim(0, -1)
    shares = ((down * weights)[:, None] * across).flatten(0, 1).movedim(0, -1)
    size = 4 * cells.shape[-2]
    sums = embedding_bag(cells.reshape(-1, size), table, per_sample_weights=shares.reshape(-1, size), mode="sum")
    return sums.unflatten(0, cells.shape[:-2])
