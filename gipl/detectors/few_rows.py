"""A backward pass over only the rows that the loss uses. A box layer runs on every patch, and a handful are matched."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor


class _FewRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layers: Callable[[Tensor], Tensor], values: Tensor, *weights: Tensor) -> Tensor:
        ctx.layers, ctx.weights = layers, weights
        ctx.save_for_backward(values)
        return layers(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, (values,) = gradient.any(dim=-1), ctx.saved_tensors
        with torch.enable_grad():
            few = values.detach()[rows].requires_grad_()
            own, *of_weights = torch.autograd.grad(ctx.layers(few), [few, *ctx.weights], gradient[rows])
        return None, torch.zeros_like(values).index_put_((rows,), own) if ctx.needs_input_grad[1] else None, *of_weights


def on_few_rows(layers: Callable[[Tensor], Tensor], values: Tensor, weights: Iterable[Tensor]) -> Tensor:
    """`layers(values)`, for layers that treat each row alone and draw nothing at random."""
    return _FewRows.apply(layers, values, *(weight for weight in weights if weight.requires_grad))
