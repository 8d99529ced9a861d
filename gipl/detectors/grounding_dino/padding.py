"""Padded batches that give each image what it would get alone.

The transformer masks padding, but the backbone and the norms after it do not. So those see each size by itself,
and their maps are padded afterwards.
"""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from gipl.nn.batches import padded_with_mask


def pad_after_the_backbone(net: Any) -> None:
    """From now on, the stock model takes each image's height and width in place of its `pixel_mask`."""
    encoder, projections = net.backbone.conv_encoder, net.input_proj_vision
    encoder.forward = partial(_levels, encoder.model, projections)
    for projection in projections:
        projection.forward = torch.Tensor.float  # `_levels` has applied its layers
    net.decoder.register_forward_pre_hook(_with_an_unpadded_level, with_kwargs=True)
    for layer in net.decoder.layers:
        layer.encoder_attn.register_forward_pre_hook(_without_that_level, with_kwargs=True)


def _with_an_unpadded_level(_: Any, arguments: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The decoder embeds each query's box as a fraction of its first level, which must not include any padding."""
    return arguments, named | {"valid_ratios": pad(named["valid_ratios"], (0, 0, 1, 0), value=1)}


def _without_that_level(_: Any, arguments: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return arguments, named | {"reference_points": named["reference_points"][:, :, 1:]}


def _levels(
    backbone: Any, projections: Any, pixels: Tensor, sizes: Sequence[tuple[int, int]]
) -> list[tuple[Tensor, Tensor]]:
    """Each level of the pyramid, with its mask."""
    pyramids, start = [], 0
    for (height, width), alike in groupby(sizes):
        end = start + len(list(alike))
        pyramids.append(_pyramid(backbone(pixels[start:end, :, :height, :width]).feature_maps, projections))
        start = end
    return [padded_with_mask(level) for level in zip(*pyramids, strict=True)]


def _pyramid(maps: Sequence[Tensor], projections: Any) -> list[Tensor]:
    """The first level beyond the backbone's comes from its last map, and any others from the level before."""
    levels: list[Tensor] = []
    # Sampling positions and proposals take their precision from these, and bfloat16 would be pixels off.
    with torch.autocast(maps[0].device.type, enabled=False):
        for at, (convolution, norm) in enumerate(projections):
            source = maps[min(at, len(maps) - 1)] if at <= len(maps) else levels[-1]
            levels.append(norm(convolution(source.float())))
    return levels
