"""The sampling step of multi-scale deformable attention, in place of transformers' own, which is most of its time."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gipl.nn.sampling import sampled

CPU_QUERIES = 512  # at a time, so that their indices and weights stay in the CPU's cache


class DeformableSampling(nn.Module):
    """Its arguments are those of transformers' `MultiScaleDeformableAttention`."""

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
        images = zip(values, places, weights, strict=True)
        return torch.stack([_of_one_image(*image, shapes, starts) for image in images])


def _of_one_image(values: Tensor, places: Tensor, weights: Tensor, shapes: Tensor, starts: Tensor) -> Tensor:
    (cells, heads, _), points = values.shape, places.shape[3]
    table = values.transpose(0, 1).flatten(0, 1).float()
    height, width = shapes.repeat_interleave(points, dim=0).T.float()
    first = (starts.repeat_interleave(points) + cells * torch.arange(heads, device=table.device)[:, None]).int()
    size = CPU_QUERIES if table.is_cpu else len(places)
    sums = [
        sampled(table, at[..., 0] * width - 0.5, at[..., 1] * height - 0.5, shares.float(), first, height, width)
        for at, shares in zip(places.flatten(2, 3).split(size), weights.flatten(2).split(size), strict=True)
    ]
    return torch.cat(sums).flatten(1)
