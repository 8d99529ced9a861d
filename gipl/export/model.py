"""Tracing the code that predicts, from an image's pixels to its boxes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from onnxscript import ir, optimizer
from torch import Tensor, nn

from gipl.errors import UserError
from gipl.export.loops import with_loops
from gipl.export.operators import TRANSLATIONS
from gipl.hub.card import Output
from gipl.inference.runner import Runner
from gipl.nn.frozen_blocks import Stack, running_stacks
from gipl.nn.hardware import without_shape_checks
from gipl.nn.loops import DOMAIN
from gipl.nn.onnx.blocks import OUTPUT, stack_graph
from gipl.nn.onnx.session import open_session
from gipl.nn.onnx.tracing import INPUT, as_model, renamed, trace
from gipl.nn.resizing import TracedPicture
from gipl.refine.refiner import Refiner

EXAMPLE = (611, 917, 3)  # no setting gives these sizes, which the tracer could then take for constants
IMAGE = helper.make_tensor_value_info("image", TensorProto.UINT8, ["height", "width", 3])
RESULTS = (
    helper.make_tensor_value_info("boxes", TensorProto.FLOAT, ["detections", 4]),
    helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["detections"]),
    helper.make_tensor_value_info("labels", TensorProto.INT64, ["detections"]),
)
STACK = "Stack"
MAX_BYTES = 2_100_000_000  # of weights, which leaves room for the graph within protobuf's limit


def exported(runner: Runner, refiner: Refiner | None, output: Output) -> bytes:
    """The content of the ONNX file, once onnxruntime has run it. The models must be on the CPU, in float32."""
    model = _model(runner, refiner, output)
    if (size := sum(len(one.raw_data) for one in model.graph.initializer)) > MAX_BYTES:
        raise UserError(
            f"The model's weights take {size / 1e9:.1f} GB, and one ONNX file holds 2 GB. "
            "Train with smaller weights or train.precision=int8, or leave out the second stage with --refine none."
        )
    model = _folded(model)
    open_session(model).run(None, {IMAGE.name: np.zeros(EXAMPLE, np.uint8)})
    return model.SerializeToString()


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """With its constants folded. onnxruntime cannot fold some, and would warn of each whenever the file is loaded."""
    parsed = ir.serde.deserialize_model(model)
    optimizer.fold_constants(parsed, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(parsed)
    return ir.serde.serialize_model(parsed)


def _in_int8(runner: Runner, refiner: Refiner | None, output: Output) -> set[nn.Module]:
    frozen = [one for one in (refiner.models.encoder, refiner.models.segmenter) if one] if refiner else []
    networks = [(runner.detector, runner.detector.base), *((one.net, one.base) for one in frozen)]
    return {module for net, base in networks if base.identity.digest in output.int8 for module in net.modules()}


def _model(runner: Runner, refiner: Refiner | None, output: Output) -> onnx.ModelProto:
    def predict(image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        picture = TracedPicture(image.permute(2, 0, 1))
        [found] = runner.candidates([runner.resize(picture)], [picture.size])
        found = refiner(picture, found) if refiner else found
        boxes, labels, scores = found.best(output.nms, output.max_detections, output.min_score)
        kept = (scores >= output.min_score).nonzero()[:, 0]
        return boxes[kept], scores[kept], labels[kept]

    with running_stacks(stacks := _Stacks()), without_shape_checks():
        traced = trace(predict, torch.zeros(EXAMPLE, dtype=torch.uint8), [0, 1], translations=TRANSLATIONS)
    ends = {INPUT: IMAGE.name, **{old.name: new.name for old, new in zip(traced.output, RESULTS, strict=True)}}
    weights = {one.name: "traced." + one.name for one in traced.initializer}
    nodes = list(renamed(traced.node, "traced.", ends | weights))
    for one in traced.initializer:
        one.name = weights[one.name]
    in_int8 = _in_int8(runner, refiner, output)
    graphs = [stack_graph(stack, stack.blocks[0] in in_int8) for stack in stacks.found]
    nodes = with_loops(list(_with_stacks(nodes, graphs)))
    initializers = [*traced.initializer, *(one for graph in graphs for one in graph.initializer)]
    model = as_model(helper.make_graph(nodes, "gipl", [IMAGE], RESULTS, initializers))
    classes = json.dumps(runner.detector.spec.classes, ensure_ascii=False)
    helper.set_model_props(model, {"classes": classes, "min_score": str(output.min_score)})
    return model


@dataclass
class _Stacks:
    """Leaves one node for each stack of frozen blocks. Tracing through them would take minutes."""

    found: list[Stack] = field(default_factory=list)

    def __call__(self, stack: Stack, hidden: Tensor) -> Tensor:
        if stack not in self.found:
            self.found.append(stack)
        shape = [size or hidden.shape[axis] for axis, size in enumerate(stack.output_shape)]
        number: Any = {"number": self.found.index(stack)}
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{STACK}", (hidden,), number, dtype=hidden.dtype, shape=shape, version=1
        )


def _with_stacks(nodes: list[onnx.NodeProto], graphs: list[onnx.GraphProto]) -> Iterator[onnx.NodeProto]:
    """Each stack's graph in its node's place. The weights of a stack that runs in several places are stored once."""
    weights = [{one.name: f"stack{at}.{one.name}" for one in graph.initializer} for at, graph in enumerate(graphs)]
    for graph, names in zip(graphs, weights, strict=True):
        for one in graph.initializer:
            one.name = names[one.name]
    for place, node in enumerate(nodes):
        if (node.domain, node.op_type) == (DOMAIN, STACK):
            number = helper.get_node_attr_value(node, "number")
            names = {INPUT: node.input[0], OUTPUT: node.output[0], **weights[number]}
            yield from renamed(graphs[number].node, f"call{place}.", names)
        else:
            yield node
