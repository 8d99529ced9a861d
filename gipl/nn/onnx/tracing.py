"""Tracing a function of one tensor into an ONNX graph, and joining such graphs."""

import logging
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor, nn
from torch.fx.experimental import _config as symbolic_config

from gipl.garbage import paused_gc

OPSET, IR_VERSION = 20, 10
RUNTIME_DOMAIN = "com.microsoft"  # of onnxruntime's own operators
INPUT = "input"


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Any], owner: nn.Module | None) -> None:
        super().__init__()
        self.function, self.owner = function, owner

    def forward(self, input: Tensor) -> Any:
        return self.function(input)


def trace(
    function: Callable[[Tensor], Any],
    example: Tensor,
    dynamic_axes: Collection[int],
    owner: nn.Module | None = None,
    translations: Mapping[Any, Any] | None = None,
) -> onnx.GraphProto:
    """The graph, with its input named `INPUT`. The weights of the `owner` are initializers named `owner.NAME`.

    `translations` are ONNX forms of the operators that torch's exporter lacks.
    """
    shapes = (dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC),)
    # Without this, a size that happens to be 1 in the example would stay 1.
    any_size = symbolic_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
    with torch.no_grad(), torch.autocast("cpu", enabled=False), any_size, _without_warnings(), paused_gc():
        program = torch.export.export(_Function(function, owner), (example,), dynamic_shapes=shapes)
        converted: Any = torch.onnx.export(
            program,
            input_names=[INPUT],
            opset_version=OPSET,
            custom_translation_table=dict(translations or {}),
            optimize=False,  # onnxruntime does that when it loads a graph, and many times faster
            verbose=False,
        )
    graph = converted.model_proto.graph
    for part in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        del part.metadata_props[:]  # stack traces, with this machine's paths
    del graph.value_info[:]
    return graph


@contextmanager
def _without_warnings() -> Iterator[None]:
    """They are about torch's own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def renamed(nodes: Iterable[onnx.NodeProto], prefix: str, names: Mapping[str, str]) -> Iterator[onnx.NodeProto]:
    """Copies of the nodes, in which a value gets its name from `names`, or else the prefix. They have no subgraphs."""

    def new(values: Sequence[str]) -> list[str]:
        return [names.get(name, name and prefix + name) for name in values]

    for node in nodes:
        copy = helper.make_node(node.op_type, new(node.input), new(node.output), domain=node.domain)
        copy.attribute.extend(node.attribute)
        yield copy


def as_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(RUNTIME_DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="gipl")
