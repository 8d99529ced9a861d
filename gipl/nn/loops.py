"""Loops whose length depends on the image.

They are Python's own, except during an export. The body is then traced once, between a `LoopStart` and a `LoopEnd`
node, and `gipl.export.loops` turns what lies between those into an ONNX loop.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

DOMAIN, START, END = "gipl", "LoopStart", "LoopEnd"


def repeat(step: Callable[..., Sequence[Tensor]], more: Tensor, *state: Tensor) -> Sequence[Tensor]:
    """`while more: more, *state = step(*state)`. The state's tensors may grow along their first axes."""
    if not torch.compiler.is_exporting():
        values: Sequence[Tensor] = (more, *state)
        while values[0]:
            values = step(*values[1:])
        return values[1:]
    _, *inner = _marker(START, (None, more, *state), (torch.tensor(0), *state))
    more, *last = step(*map(_of_any_length, inner))
    return [_of_any_length(one) for one in _marker(END, (more, *last), state)]


def map_batches(function: Callable[[Tensor], Tensor], rows: Tensor, size: int) -> Tensor:
    """The function's outputs for batches of exactly `size` rows, joined. The first row fills up the last batch."""
    count = rows.shape[0]
    torch._check(count >= 1)
    trips = (count + size - 1) // size
    indices = torch.arange(trips * size)
    batches = rows[indices.where(indices < count, 0)].view(trips, size, *rows.shape[1:])
    if not torch.compiler.is_exporting():
        return torch.cat([function(batch) for batch in batches])[:count]
    [index] = _marker(START, (torch.tensor(trips), torch.tensor(True)), [torch.tensor(0)])
    output = function(batches.index_select(0, index[None])[0])
    [stacked] = _marker(END, (torch.tensor(True), output), [output.expand(trips, *output.shape)])
    return stacked.flatten(0, 1).index_select(0, torch.arange(count))


def _marker(name: str, inputs: Any, like: Sequence[Tensor]) -> Sequence[Tensor]:
    dtypes, shapes = [one.dtype for one in like], [one.shape for one in like]
    types: Any = {"types": [str(dtype).removeprefix("torch.") for dtype in dtypes]}
    return torch.onnx.ops.symbolic_multi_out(
        f"{DOMAIN}::{name}", inputs, types, dtypes=dtypes, shapes=shapes, version=1
    )


def _of_any_length(values: Tensor) -> Tensor:
    """The same tensor, of whose length the tracer assumes nothing."""
    length: Any = torch.onnx.ops.symbolic("Shape", (values,), {"end": 1}, dtype=torch.int64, shape=(1,)).item()
    torch._check(length >= 1)
    return torch.onnx.ops.symbolic("Identity", (values,), dtype=values.dtype, shape=(length, *values.shape[1:]))
