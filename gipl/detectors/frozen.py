"""Linear layers that are not learning, on an x86 CPU.

Their weights are cast and laid out for oneDNN once, where torch would do so at every call.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

LEAST_ROWS = 64  # with fewer, a product takes too little time to be worth a second copy of the weights


def pack_frozen_layers(network: nn.Module) -> None:
    """Call it once the weights are in place. A layer that trains, or that a gradient passes through, is as before."""
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        for layer in network.modules():
            if type(layer) is nn.Linear and layer.weight.is_cpu and "forward" not in vars(layer):
                layer.forward = partial(_forward, layer.weight, layer.bias, {})  # type: ignore[method-assign]


def _forward(weight: Tensor, bias: Tensor | None, packed: dict[torch.dtype, Tensor], values: Tensor) -> Tensor:
    rows = values.numel() // values.shape[-1]
    if weight.requires_grad or values.requires_grad or rows < LEAST_ROWS:
        return linear(values, weight, bias)
    dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
    if dtype not in packed:
        packed[dtype] = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), rows)
    added = None if bias is None else bias.to(dtype)
    return torch.ops.mkldnn._linear_pointwise(values.to(dtype).contiguous(), packed[dtype], added, "none", [], "")
