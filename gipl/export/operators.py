"""ONNX forms of the operators that torch's exporter lacks, or computes too roughly."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir, opset20

op: Any = opset20


def _stable_sort(self: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """TopK keeps the order of equal values."""
    return op.TopK(self, op.Gather(op.Shape(self), [dim]), axis=dim, largest=descending)


def _double(number: Any) -> Any:
    if isinstance(number, int | float):
        return op.Constant(value=ir.tensor(float(number), dtype=ir.DataType.DOUBLE))
    return op.Cast(number, to=ir.DataType.DOUBLE)


def _as_python(operation: Callable[[Any, Any], Any], keeps_integers: bool = True) -> Callable[[Any, Any], Any]:
    """Arithmetic on an image's width and height, in float64. A size that lies halfway must round as in Python."""

    def translated(first: Any, second: Any) -> Any:
        are_integers = all(
            isinstance(one, int) or getattr(one, "dtype", None) == ir.DataType.INT64 for one in (first, second)
        )
        return (
            operation(first, second) if keeps_integers and are_integers else operation(_double(first), _double(second))
        )

    return translated


TRANSLATIONS = {
    torch.ops.aten.sort.stable: _stable_sort,
    operator.mul: _as_python(op.Mul),
    operator.truediv: _as_python(op.Div, keeps_integers=False),
    operator.pow: _as_python(op.Pow, keeps_integers=False),
    torch.sym_min: _as_python(op.Min),
    torch.sym_max: _as_python(op.Max),
    torch.sym_float: _double,
    round: lambda number, _=None: op.Cast(op.Round(_double(number)), to=ir.DataType.INT64),
}
