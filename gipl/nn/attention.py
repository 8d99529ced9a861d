"""Attention for transformers' image towers, in the form that is quickest on this hardware."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

NAME = "gipl_unmasked"
SCORES = 400_000  # at a time, so that they stay in a CPU core's cache
MANY = 16
MAX_TOKENS_WITH_GRADIENT = 1024  # tokens, past which the scores would take too much memory to keep for a gradient


def unmasked(
    _: Any, queries: Tensor, keys: Tensor, values: Tensor, __: None, scaling: float, dropout: float, **___: Any
) -> tuple[Tensor, None]:
    """Without AMX, torch's fused kernel gains nothing from bfloat16, and plain products are twice as quick."""
    if dropout or not _is_quicker_by_head(queries):
        attended = scaled_dot_product_attention(queries, keys, values, dropout_p=dropout, scale=scaling)
        return attended.transpose(1, 2), None
    heads = zip(*(one.flatten(0, 1).contiguous() for one in (scaling * queries, keys, values)), strict=True)
    rows = max(1, SCORES // keys.shape[2])
    parts = [(some @ key.T).softmax(dim=-1) @ value for query, key, value in heads for some in query.split(rows)]
    return torch.cat(parts).view_as(queries).transpose(1, 2), None


def _is_quicker_by_head(queries: Tensor) -> bool:
    if not queries.is_cpu or queries.dtype != torch.bfloat16 or torch.cpu._is_amx_tile_supported():
        return False
    images, _, tokens, _ = queries.shape
    is_many_small = images >= MANY and tokens < 128  # such as crops, over which a loop would be slow
    return not (is_many_small or (tokens > MAX_TOKENS_WITH_GRADIENT and queries.requires_grad))


AttentionInterface.register(NAME, unmasked)
