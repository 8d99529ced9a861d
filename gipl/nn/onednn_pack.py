"""Faster frozen linear layers on an x86 CPU, for any model.

Their weights are cast and laid out for oneDNN once, where torch would do so at every call.
"""

from typing import Any

import torch
from torch import Tensor, nn

MIN_ROWS = 64  # with fewer, a product takes too little time to be worth a second copy of the weights


def pack_frozen_layers(network: nn.Module) -> None:
    """Change no parameter or name, and no result beyond rounding."""
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        for layer in network.modules():
            if type(layer) is nn.Linear and layer.weight.is_cpu and "forward" not in vars(layer):
                layer.__class__ = PackedLinear


class PackedLinear(nn.Linear):
    """It acts as a plain linear layer while it trains, while a gradient passes through it, and during export."""

    _packed: tuple[object, Tensor] | None = None  # the weights in oneDNN's layout, and what they were made from

    def forward(self, input: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or self.weight.requires_grad or input.requires_grad:
            return super().forward(input)
        rows = input.numel() // input.shape[-1]
        if rows < MIN_ROWS or not input.is_cpu or self.weight.dtype != torch.float32:
            return super().forward(input)
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        source = (dtype, self.weight.data_ptr(), self.weight._version)
        if not self._packed or self._packed[0] != source:
            self._packed = (source, torch.ops.mkldnn._reorder_linear_weight(self.weight.to(dtype), rows))
        bias = None if self.bias is None else self.bias.to(dtype)
        return torch.ops.mkldnn._linear_pointwise(input.to(dtype).contiguous(), self._packed[1], bias, "none", [], "")

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_packed": None}  # oneDNN's tensors cannot be copied
