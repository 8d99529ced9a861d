"""Turning the nodes between the markers of `gipl.nn.loops` into ONNX loops."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from gipl.nn.loops import END, START


def with_loops(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Nodes are in the order in which they were traced, so loops nest as brackets do."""
    open_loops: list[list[onnx.NodeProto]] = [[]]
    for node in nodes:
        if node.op_type == START:
            open_loops.append([node])
        elif node.op_type == END:
            start, *between = open_loops.pop()
            open_loops[-1] += _loop(start, between, node)
        else:
            open_loops[-1].append(node)
    [outermost] = open_loops
    return outermost


def _loop(start: onnx.NodeProto, between: Sequence[onnx.NodeProto], end: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """What is the same in every turn stays before the loop, where later nodes can use it too."""
    changing, body = set(start.output), []
    for node in between:
        if changing.isdisjoint(_read_by(node)):
            yield node
        else:
            changing.update(node.output)
            body.append(node)
    name = end.output[0]
    results = [f"{name}.result{number}" for number in range(len(end.input))]
    body += [helper.make_node("Identity", [old], [new]) for old, new in zip(end.input, results, strict=True)]
    counter = helper.make_tensor_value_info(start.output[0], TensorProto.INT64, [])
    inputs = [counter, helper.make_tensor_value_info(f"{name}.more", TensorProto.BOOL, [])]
    inputs += _values(start.output[1:], _types(start)[1:])
    graph = helper.make_graph(body, name, inputs, _values(results, ["bool", *_types(end)]))
    yield helper.make_node("Loop", start.input, end.output, body=graph)


def _read_by(node: onnx.NodeProto) -> set[str]:
    inner = (_read_by(one) for attribute in node.attribute for one in attribute.g.node)
    return set(node.input).union(*inner)


def _types(marker: onnx.NodeProto) -> list[str]:
    return [name.decode() for name in helper.get_node_attr_value(marker, "types")]


def _values(names: Sequence[str], types: Sequence[str]) -> list[onnx.ValueInfoProto]:
    kinds = (helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in types)
    return [helper.make_tensor_value_info(name, kind, None) for name, kind in zip(names, kinds, strict=True)]
