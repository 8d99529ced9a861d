"""The blocks in which the image's maps and the text inform each other."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import hardsigmoid, interpolate, linear, relu, scaled_dot_product_attention
from torchvision.ops import deform_conv2d
from transformers.models.bert.modeling_bert import BertLayer

from gipl.nn import sampling

HEADS = 8
DROPOUT = 0.1


def flattened(maps: Sequence[Tensor]) -> Tensor:
    """Images x cells x channels, from the finest map to the coarsest."""
    return torch.cat([level.flatten(2).transpose(1, 2) for level in maps], dim=1)


def unflattened(cells: Tensor, shapes: Sequence[tuple[int, int]]) -> list[Tensor]:
    levels = cells.split([height * width for height, width in shapes], dim=1)
    return [level.unflatten(1, shape).permute(0, 3, 1, 2) for level, shape in zip(levels, shapes, strict=True)]


class Fusion(nn.Module):
    """Attention in both directions, through one table of scores. `v` stands for vision and `l` for language."""

    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        inner = HEADS * width
        self.layer_norm_v, self.layer_norm_l = nn.LayerNorm(width), nn.LayerNorm(text_width)
        self.v_proj, self.values_v_proj = nn.Linear(width, inner), nn.Linear(width, inner)
        self.l_proj, self.values_l_proj = nn.Linear(text_width, inner), nn.Linear(text_width, inner)
        self.out_v_proj, self.out_l_proj = nn.Linear(inner, width), nn.Linear(inner, text_width)
        self.gamma_v, self.gamma_l = nn.Parameter(torch.ones(width) / 8), nn.Parameter(torch.ones(text_width) / 8)

    def forward(self, cells: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        cells, text = self.layer_norm_v(cells), self.layer_norm_l(text)  # the residuals start from these too
        cell_keys, text_keys = self.v_proj(cells), self.l_proj(text)
        from_text = self.out_v_proj(self._attend(cell_keys, text_keys, self.values_l_proj(text)))
        from_cells = self.out_l_proj(self._attend(text_keys, cell_keys, self.values_v_proj(cells)))
        return cells + self.gamma_v * from_text, text + self.gamma_l * from_cells

    def _attend(self, *inputs: Tensor) -> Tensor:
        queries, keys, values = (one.unflatten(-1, (HEADS, -1)).transpose(1, 2) for one in inputs)
        attended = scaled_dot_product_attention(queries, keys, values, dropout_p=DROPOUT * self.training)
        return attended.transpose(1, 2).flatten(2)


class Branch(nn.Module):
    """A 3 x 3 convolution, modulated and deformable as torchvision's `deform_conv2d` is, and its norm."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.conv, self.norm, self.stride = nn.Conv2d(width, width, 3), nn.GroupNorm(16, width), stride

    def forward(self, features: Tensor, offsets: Tensor, mask: Tensor) -> Tensor:
        if sampling.is_quicker_for(features):
            return self.norm(self._by_sampling(features, offsets, mask).float())
        return self.norm(
            deform_conv2d(features.float(), offsets, self.conv.weight, self.conv.bias, self.stride, 1, mask=mask)
        )

    def _by_sampling(self, features: Tensor, offsets: Tensor, mask: Tensor) -> Tensor:
        images, _, height, width = features.shape
        rows, columns, taps, image = (torch.arange(n, device=mask.device) for n in (*mask.shape[2:], 9, images))
        down, across = offsets.permute(0, 2, 3, 1).unflatten(3, (9, 2)).unbind(dim=-1)
        y = (self.stride * rows[:, None, None] + taps // 3 - 1 + down)[..., None]
        x = (self.stride * columns[:, None] + taps % 3 - 1 + across)[..., None]
        table, starts = flattened([features]).flatten(0, 1).float(), (image * height * width).view(-1, 1, 1, 1, 1)
        patches = sampling.sampled(table, x, y, mask.permute(0, 2, 3, 1)[..., None], starts, height, width)
        convolved = linear(patches.flatten(3), self.conv.weight.permute(0, 2, 3, 1).flatten(1), self.conv.bias)
        return convolved.permute(0, 3, 1, 2)


def _start_of(values: Tensor, like: Tensor) -> Tensor:
    """The start of each image's memory, read as a smaller map. The original does so, and its weights expect it."""
    shape = (values.shape[1], *like.shape[2:])
    return values.flatten(1)[:, : shape[0] * shape[1] * shape[2]].unflatten(1, shape)


def _mean(features: Tensor) -> Tensor:
    return features.mean(dim=(2, 3), keepdim=True)


class DynamicConvolution(nn.Module):
    """Each level takes a weighted mean of itself and its neighbours, through deformable convolutions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.coarser, self.same, self.finer = Branch(width, 1), Branch(width, 1), Branch(width, 2)
        self.offset, self.weighing = nn.Conv2d(width, 27, 3, padding=1), nn.Conv2d(width, 1, 1)
        self.slopes = nn.Sequential(nn.Linear(width, width // 4), nn.ReLU(), nn.Linear(width // 4, 4 * width))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [self._level(maps, level) for level in range(len(maps))]

    def _level(self, maps: Sequence[Tensor], level: int) -> Tensor:
        offsets, mask = self.offset(maps[level]).float().split([18, 9], dim=1)
        mask = mask.sigmoid()
        branches = [self.same(maps[level], offsets, mask)]
        if level:
            branches.append(self.finer(maps[level - 1], offsets, mask))
        for coarser in maps[level + 1 : level + 2]:
            small = self.coarser(coarser, _start_of(offsets, coarser), _start_of(mask, coarser))
            branches.append(interpolate(small, offsets.shape[2:], mode="bilinear", align_corners=True))
        mixed = torch.stack([one * hardsigmoid(relu(self.weighing(_mean(one)))) for one in branches]).mean(dim=0)
        gates = hardsigmoid(self.slopes(_mean(mixed).flatten(1)).float())[:, :, None, None] - 0.5
        slope, shift, other_slope, other_shift = gates.chunk(4, dim=1)
        return torch.maximum((1 + 2 * slope) * mixed + shift, 2 * other_slope * mixed + other_shift)


class Block(nn.Module):
    def __init__(self, width: int, bert: Any) -> None:
        super().__init__()
        self.fusion, self.bert = Fusion(width, bert.hidden_size), BertLayer(bert)
        self.convolution = DynamicConvolution(width)

    def forward(self, cells: Tensor, text: Tensor, shapes: Sequence[tuple[int, int]]) -> tuple[Tensor, Tensor]:
        cells, text = self.fusion(cells, text)
        return flattened(self.convolution(unflattened(cells, shapes))), self.bert(text)
