"""Faster frozen linear layers on an x86 CPU, for any model.

Their weights are cast and laid out for oneDNN once, where torch would do so at every call.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn


def pack_frozen_layers(network: nn.Module, min_rows: int = 64) -> None:
    """Pack the network's linear layers. Their parameters and names stay, and results change only by rounding.

    A product of fewer than `min_rows` rows, such as that of a few prompts, is not worth a second copy of the weights.
    """
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        for layer in network.modules():
            if type(layer) is nn.Linear and layer.weight.is_cpu and "forward" not in vars(layer):
                layer.__class__ = PackedLinear
                vars(layer)["min_rows"] = min_rows


class PackedLinear(nn.Linear):
    """It acts as a plain linear layer while it trains, and during export."""

    min_rows: int
    # By whether they are transposed: the weights in oneDNN's layout, and what they were made from.
    _packed: Mapping[bool, tuple[object, Tensor]] = MappingProxyType({})

    def forward(self, input: Tensor) -> Tensor:
        trains = any(parameter.requires_grad for parameter in self.parameters())
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or trains:
            return super().forward(input)
        if input.numel() // input.shape[-1] < self.min_rows or not input.is_cpu or self.weight.dtype != torch.float32:
            return super().forward(input)
        input = input.to(torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32)
        return _WithGradient.apply(input, self) if input.requires_grad else self.product(input)

    def product(self, input: Tensor, transposed: bool = False) -> Tensor:
        """The layer's output or, `transposed`, the gradient of its input from that of its output."""
        source = (input.dtype, self.weight.data_ptr(), self.weight._version)
        if self._packed.get(transposed, (None,))[0] != source:
            weight = (self.weight.T if transposed else self.weight).to(input.dtype).contiguous()
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, input.numel() // input.shape[-1])
            self._packed = {**self._packed, transposed: (source, packed)}
        bias = None if self.bias is None or transposed else self.bias.to(input.dtype)
        return torch.ops.mkldnn._linear_pointwise(input.contiguous(), self._packed[transposed][1], bias, "none", [], "")

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_packed": {}}  # oneDNN's tensors cannot be copied


class _WithGradient(torch.autograd.Function):
    """For a frozen layer above one that trains, as under LoRA."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, layer: PackedLinear) -> Tensor:
        ctx.layer = layer
        return layer.product(input)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.product(gradient, transposed=True), None
