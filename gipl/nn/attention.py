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
    tokens = keys.shape[2]
    is_many_small = len(queries) >= MANY and tokens < 128  # such as crops, over which a loop would be slow
    plain = queries.is_cpu and queries.dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported()
    if not plain or dropout or is_many_small or (tokens > MAX_TOKENS_WITH_GRADIENT and queries.requires_grad):
        attended = scaled_dot_product_attention(queries, keys, values, dropout_p=dropout, scale=scaling)
        return attended.transpose(1, 2), None
    heads = zip(*(one.flatten(0, 1).contiguous() for one in (scaling * queries, keys, values)), strict=True)
    rows = max(1, SCORES // tokens)
    parts = [(some @ key.T).softmax(dim=-1) @ value for query, key, value in heads for some in query.split(rows)]
    return torch.cat(parts).view_as(queries).transpose(1, 2), None


AttentionInterface.register(NAME, unmasked)
