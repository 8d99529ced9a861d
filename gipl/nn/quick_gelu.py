"""CLIP's activation, x · sigmoid(1.702 x), with a cheaper backward pass."""

from typing import Any

import torch
from torch import Tensor
from transformers.activations import QuickGELUActivation

SLOPE = 1.702


class QuickGelu(QuickGELUActivation):
    def forward(self, input: Tensor) -> Tensor:
        return _WithGradient.apply(input) if input.requires_grad else super().forward(input)


class _WithGradient(torch.autograd.Function):
    """The derivative is SiLU's at 1.702 x, which takes one kernel. Autograd would run five, and save more tensors."""

    @staticmethod
    def forward(ctx: Any, input: Tensor) -> Tensor:
        ctx.save_for_backward(scaled := SLOPE * input)
        return scaled.sigmoid().mul_(input)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.silu_backward(gradient, *ctx.saved_tensors)
