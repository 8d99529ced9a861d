"""The sampling step of multi-scale deformable attention, in place of transformers' own, which is slow on a CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gipl.nn import sampling

QUERIES = 512  # at a time, so that their indices and weights stay in the CPU's cache


class DeformableSampling(nn.Module):
    """Its arguments are those of transformers' `MultiScaleDeformableAttention`, which it leaves a GPU's work to."""

    def __init__(self, stock: nn.Module) -> None:
        super().__init__()
        self.stock = stock

    def forward(
        self,
        values: Tensor,
        shapes: Tensor,
        listed_shapes: Sequence[tuple[int, int]],
        starts: Tensor,
        places: Tensor,
        weights: Tensor,
        kernel_step: int,
    ) -> Tensor:
        if not sampling.is_quicker_for(values):
            return self.stock(values.float(), shapes, listed_shapes, starts, places, weights.float(), kernel_step)
        images = zip(values, places, weights, strict=True)
        return torch.stack([_of_one_image(*image, shapes, starts) for image in images])


def _of_one_image(values: Tensor, places: Tensor, weights: Tensor, shapes: Tensor, starts: Tensor) -> Tensor:
    (cells, heads, _), points = values.shape, places.shape[3]
    table = values.transpose(0, 1).flatten(0, 1).float()
    height, width = shapes.repeat_interleave(points, dim=0).T.float()
    first = (starts.repeat_interleave(points) + cells * torch.arange(heads, device=table.device)[:, None]).int()
    sums = [
        sampling.sampled(
            table, at[..., 0] * width - 0.5, at[..., 1] * height - 0.5, shares.float(), first, height, width
        )
        for at, shares in zip(places.flatten(2, 3).split(QUERIES), weights.flatten(2).split(QUERIES), strict=True)
    ]
    return torch.cat(sums).flatten(1)
