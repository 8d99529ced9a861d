"""One square anchor for each cell of each map, and which object it answers for (ATSS).

Boxes here are inclusive corners in pixels, as in the original: a box from 0 to 9 is 10 wide.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_iou

from gipl.nn.batches import to_device
from gipl.nn.sizes import padded_size

STRIDES = (8, 16, 32, 64, 128)
NEAREST = 9  # on each level, this many anchors nearest to an object can be assigned to it
MOST_GROWTH = math.log(1000 / 16)


def exclusive(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:, :2], boxes[:, 2:] + 1], dim=1)


def inclusive(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:, :2], boxes[:, 2:] - 1], dim=1)


def _around(centres: Tensor, sides: Tensor) -> Tensor:
    return torch.cat([centres - (sides - 1) / 2, centres + (sides - 1) / 2], dim=1)


@dataclass(frozen=True)
class Anchors:
    shapes: list[tuple[int, int]]  # of the maps
    centres: Tensor
    sides: Tensor  # anchors x 1

    @classmethod
    def over(cls, height: int, width: int, device: torch.device) -> "Anchors":
        """For an image of this size, and its padding."""
        height, width = padded_size(height, width)
        shapes = [(math.ceil(height / stride), math.ceil(width / stride)) for stride in STRIDES]
        cells = torch.cat([torch.cartesian_prod(*map(torch.arange, shape)).flip(1) for shape in shapes])
        strides = torch.tensor(STRIDES).repeat_interleave(torch.tensor(shapes).prod(dim=1))[:, None]
        return cls(shapes, to_device(cells * strides + (strides - 1) / 2, device), to_device(8.0 * strides, device))

    @property
    def corners(self) -> Tensor:
        return _around(self.centres, self.sides)

    @property
    def levels(self) -> tuple[Tensor, ...]:
        """The indices of each level's anchors."""
        return torch.arange(len(self.sides), device=self.sides.device).split([h * w for h, w in self.shapes])

    def decode(self, deltas: Tensor) -> Tensor:
        sides = self.sides * (deltas[:, 2:] / 5).clamp(max=MOST_GROWTH).exp()
        return _around(self.centres + self.sides * deltas[:, :2] / 10, sides)

    def assign(self, truth: Tensor) -> Tensor:
        """For each anchor the index of its object, or -1."""
        if not len(truth):
            return torch.full((len(self.sides),), -1, device=truth.device)
        distances = (self.centres[:, None] - (truth[:, :2] + truth[:, 2:]) / 2).square().sum(dim=-1)
        near = torch.cat(
            [rows[distances[rows].topk(min(NEAREST, len(rows)), dim=0, largest=False).indices] for rows in self.levels]
        )
        overlap = box_iou(exclusive(self.corners), exclusive(truth))
        fits = overlap.gather(0, near)
        inside = margins(self.centres[near], truth).amin(dim=-1) > 0.01
        good = (fits >= fits.mean(dim=0) + fits.std(dim=0)) & inside
        best, owner = torch.full_like(overlap, -1).scatter_(0, near, fits.masked_fill(~good, -1)).max(dim=1)
        return owner.masked_fill(best < 0, -1)


def margins(points: Tensor, boxes: Tensor) -> Tensor:
    """How far each point lies inside its box's left, top, right and bottom."""
    return torch.cat([points - boxes[:, :2], boxes[:, 2:] - points], dim=-1)


def centredness(points: Tensor, boxes: Tensor) -> Tensor:
    before, after = margins(points, boxes).chunk(2, dim=1)
    return (before.minimum(after) / before.maximum(after)).prod(dim=1).sqrt()
