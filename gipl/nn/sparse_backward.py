"""A backward pass over only the rows that the loss uses. A box layer runs on every patch, and a handful are matched."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

MIN_ROWS = 16


class _SparseBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layers: Callable[[Tensor], Tensor], values: Tensor, *weights: Tensor) -> Tensor:
        ctx.layers, ctx.weights = layers, weights
        ctx.save_for_backward(values)
        return layers(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, (values,) = gradient.any(dim=-1), ctx.saved_tensors
        count = int(rows.sum())
        # oneDNN compiles and keeps kernels for every shape that it meets, so the rows are padded to a few sizes.
        zeros = (0, 0, 0, max(MIN_ROWS, 1 << (count - 1).bit_length()) - count)
        with torch.enable_grad():
            few = pad(values.detach()[rows], zeros).requires_grad_()
            own, *of_weights = torch.autograd.grad(ctx.layers(few), [few, *ctx.weights], pad(gradient[rows], zeros))
        of_values = torch.zeros_like(values).index_put_((rows,), own[:count]) if ctx.needs_input_grad[1] else None
        return None, of_values, *of_weights


def with_sparse_backward(layers: Callable[[Tensor], Tensor], values: Tensor, weights: Iterable[Tensor]) -> Tensor:
    """`layers(values)`, for layers that treat each row alone and draw nothing at random.

    On a GPU, finding the rows would cost more than the whole backward pass.
    """
    trained = [weight for weight in weights if weight.requires_grad]
    if torch.compiler.is_compiling() or not values.is_cpu or not (trained or values.requires_grad):
        return layers(values)
    return _SparseBackward.apply(layers, values, *trained)
