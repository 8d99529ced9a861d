"""The head: stages that each pool the current boxes, and move them closer to objects."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, relu, scaled_dot_product_attention, silu
from torchvision.ops import box_area, roi_align

from gipl.nn import sampling

CELLS = 7  # a box is pooled into a square of this side
LEVELS = (2, 3, 4, 5)  # of the pyramid, as the log of their strides
HEADS = 8
OFF_THE_MAP = -1000.0
MOST_GROWTH = math.log(100_000 / 16)


class Refined(NamedTuple):
    """Each has the axes stage, image and box first."""

    features: Tensor  # what the class layers read
    boxes: Tensor  # xyxy pixels, not clipped


def level_of(boxes: Tensor) -> Tensor:
    # A diverged box still needs a level, so that the loss can report it.
    return (4 + torch.log2(box_area(boxes).sqrt() / 224 + 1e-8)).nan_to_num().floor().clamp(LEVELS[0], LEVELS[-1])


class Pyramid:
    """Pools each box from its own level, with two by two points in each cell."""

    def __init__(self, maps: Sequence[Tensor]) -> None:
        self.maps = [level.float() for level in maps]

    def pool(self, boxes: Tensor) -> Tensor:
        """For B x N boxes, BN x 49 x channels.

        Sorting the boxes by level would wait for the GPU. So every level gets them all, with the other levels' boxes
        moved off its map, where they give zeros at little cost.
        """
        images = torch.arange(len(boxes), device=boxes.device).repeat_interleave(boxes.shape[1])[:, None]
        corners = boxes.flatten(0, 1)
        levels, cells = level_of(corners)[:, None], corners.new_zeros(())
        for level, features in zip(LEVELS, self.maps, strict=True):
            regions = torch.cat([images, corners.nan_to_num().where(levels == level, OFF_THE_MAP)], dim=1)
            cells = cells + roi_align(features, regions, CELLS, 2.0**-level, sampling_ratio=2, aligned=True)
        return cells.flatten(2).transpose(1, 2)


class SampledPyramid(Pyramid):
    """The same in the form that is quick on a CPU."""

    def __init__(self, maps: Sequence[Tensor]) -> None:
        self.table = torch.cat([level.flatten(2).transpose(1, 2) for level in maps], dim=1).flatten(0, 1).float()
        self.sizes = torch.tensor([level.shape[:1:-1] for level in maps], device=self.table.device)
        self.starts = self.sizes.prod(dim=1).cumsum(dim=0) - self.sizes.prod(dim=1)

    def pool(self, boxes: Tensor) -> Tensor:
        images = torch.arange(len(boxes), device=boxes.device).repeat_interleave(boxes.shape[1])
        levels = level_of(boxes.flatten(0, 1)).long()
        starts = images * (len(self.table) // len(boxes)) + self.starts[levels - LEVELS[0]]
        corners, sizes = boxes.flatten(0, 1) / 2 ** levels[:, None] - 0.5, self.sizes[levels - LEVELS[0], :, None]
        steps = (torch.arange(2 * CELLS, device=boxes.device) + 0.5) / (2 * CELLS)
        points = corners[:, :2, None] + (corners[:, 2:] - corners[:, :2])[:, :, None] * steps
        near = ((points >= -1) & (points <= sizes)) / 2  # a point within a cell of the map takes its edge
        (x, y), (across, down) = _grid(points.clamp(min=0).minimum(sizes - 1)), _grid(near)
        width, height = sizes[:, :, None].unbind(dim=1)
        return sampling.sampled(self.table, x, y, across * down, starts[:, None, None], height, width)


def _grid(values: Tensor) -> tuple[Tensor, Tensor]:
    """From a value for each of a box's 14 columns and 14 rows, those of the four points in each of its 49 cells."""
    across, down = values.unflatten(2, (CELLS, 2)).unbind(dim=1)
    across, down = torch.broadcast_tensors(across[:, None, :, None, :], down[:, :, None, :, None])
    return across.reshape(-1, CELLS**2, 4), down.reshape(-1, CELLS**2, 4)


def _moved(boxes: Tensor, deltas: Tensor) -> Tensor:
    sides = boxes[..., 2:] - boxes[..., :2]
    centres = boxes[..., :2] + sides * (1 + deltas[..., :2]) / 2
    halves = sides * deltas[..., 2:].clamp(max=MOST_GROWTH).exp() / 2
    return torch.cat([centres - halves, centres + halves], dim=-1)


def _tower(width: int, depth: int) -> nn.Sequential:
    blocks = ((nn.Linear(width, width, bias=False), nn.LayerNorm(width), nn.ReLU()) for _ in range(depth))
    return nn.Sequential(*(layer for block in blocks for layer in block))


class Attention(nn.Module):
    """nn.MultiheadAttention never calls its layers, so adapters on them would do nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.in_proj, self.out_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        nn.init.zeros_(self.in_proj.bias)
        nn.init.zeros_(self.out_proj.bias)

    def forward(self, states: Tensor) -> Tensor:
        queries, keys, values = self.in_proj(states).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return self.out_proj(scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2))


class Interaction(nn.Module):
    """Each box's state makes two matrices, through which its own cells pass."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dynamic_layer = nn.Linear(width, 2 * width * (width // 4))
        self.norm1, self.norm2, self.norm3 = nn.LayerNorm(width // 4), nn.LayerNorm(width), nn.LayerNorm(width)
        self.out_layer = nn.Linear(CELLS**2 * width, width)

    def forward(self, states: Tensor, cells: Tensor) -> Tensor:
        count, _, width = cells.shape
        down, up = self.dynamic_layer(states.flatten(0, 1)).chunk(2, dim=1)
        cells = relu(self.norm1(cells @ down.view(count, width, -1)))
        cells = relu(self.norm2(cells @ up.view(count, -1, width)))
        return relu(self.norm3(self.out_layer(cells.flatten(1)))).view_as(states)


class Stage(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention, self.interaction = Attention(width), Interaction(width)
        self.linear1, self.linear2 = nn.Linear(width, 8 * width), nn.Linear(8 * width, width)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width) for _ in range(3))
        self.time = nn.Linear(4 * width, 2 * width)
        self.class_tower, self.box_tower, self.deltas = _tower(width, 1), _tower(width, 3), nn.Linear(width, 4)

    def forward(
        self, pyramid: Pyramid, boxes: Tensor, states: Tensor | None, time: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        cells = pyramid.pool(boxes)
        if states is None:
            states = cells.mean(dim=1).unflatten(0, boxes.shape[:2])
        states = self.norm1(states + self.attention(states))
        states = self.norm2(states + self.interaction(states, cells))
        states = self.norm3(states + self.linear2(relu(self.linear1(states))))
        scale, shift = self.time(silu(time))[:, None].float().chunk(2, dim=-1)
        timed = states * (1 + scale) + shift
        with torch.autocast(boxes.device.type, enabled=False):
            return states, self.class_tower(timed), _moved(boxes, self.deltas(self.box_tower(timed)))


class Head(nn.Module):
    def __init__(self, width: int, stages: int) -> None:
        super().__init__()
        self.half_width = width // 2
        self.time_in, self.time_out = nn.Linear(width, 4 * width), nn.Linear(4 * width, 4 * width)
        self.stages = nn.ModuleList(Stage(width) for _ in range(stages))
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.xavier_uniform_(weight)

    def embed(self, times: Tensor) -> Tensor:
        steps = torch.arange(self.half_width, device=times.device)
        angles = times[:, None] * torch.exp(steps * -(math.log(10_000) / (self.half_width - 1)))
        return self.time_out(gelu(self.time_in(torch.cat([angles.sin(), angles.cos()], dim=1))))

    def forward(self, maps: Sequence[Tensor], boxes: Tensor, times: Tensor) -> Refined:
        pyramid = SampledPyramid(maps) if sampling.is_quicker_for(boxes) else Pyramid(maps)
        time, states, outputs = self.embed(times), None, []
        for stage in self.stages:
            states, features, boxes = stage(pyramid, boxes.detach(), states, time)
            outputs.append((features, boxes))
        return Refined(*map(torch.stack, zip(*outputs, strict=True)))
