"""A stack of transformer blocks as one ONNX graph, in float32 or with its linear layers in int8.

Each kind of block is traced once, and stored without its weights. The stack is that graph again and again, each time
with one block's weights.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx
import torch
from huggingface_hub import constants
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from gipl.files import digest, file_digest, remove_drafts
from gipl.nn.frozen_blocks import Stack
from gipl.nn.onnx import tracing
from gipl.nn.onnx.tracing import INPUT, RUNTIME_DOMAIN, renamed, trace
from gipl.nn.tensor_files import Damaged, read_tensors, write_tensors
from gipl.terminal import say, waiting

OUTPUT = "output"
INT8_LINEAR = "DynamicQuantizeMatMul"  # it quantises its input anew at every call, and so needs no calibration
# Weights keep to 7 bits. Without VNNI, a CPU adds pairs of products in 16 bits, which full weights would overflow.
LARGEST_WEIGHT = 63
LIBRARIES = ("torch", "transformers", "onnxscript")


def stack_graph(stack: Stack, int8: bool) -> onnx.GraphProto:
    """A graph from `INPUT` to `OUTPUT`."""
    nodes, weights, hidden = list[onnx.NodeProto](), list[TensorProto](), INPUT
    for number, block in enumerate(stack.blocks):
        graph = _block_graph(block, stack, stack.output_shape if number else stack.input_shape, int8)
        prefix = f"{number}."
        output = OUTPUT if block is stack.blocks[-1] else prefix + OUTPUT
        own = list(renamed(graph.node, prefix, {INPUT: hidden, graph.output[0].name: output}))
        tensors = {one.name: torch.tensor(numpy_helper.to_array(one)) for one in graph.initializer}
        values = {prefix + name: value for name, value in (tensors | block.state_dict(prefix="owner.")).items()}
        for node in own:
            if node.op_type == INT8_LINEAR:
                node.input[2] = f"{node.input[1]}.scales"
                values[node.input[1]], values[node.input[2]] = _quantised(values[node.input[1]])
        weights += [numpy_helper.from_array(one.numpy(), name) for name, one in values.items()]
        nodes, hidden = nodes + own, output
    ends = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, list(shape))]
        for name, shape in ((INPUT, stack.input_shape), (OUTPUT, stack.output_shape))
    )
    return helper.make_graph(nodes, "blocks", next(ends), next(ends), weights)


def _quantised(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The transposed weights as integers, and the scale of each output channel."""
    scales = torch.maximum(weight.amax(dim=1), -weight.amin(dim=1)).clamp(min=1e-12) / LARGEST_WEIGHT
    return (weight / scales[:, None]).round_().to(torch.int8).T, scales


def _block_graph(block: nn.Module, stack: Stack, shape: Sequence[int | None], int8: bool) -> onnx.GraphProto:
    """From the cache, if it is there and intact. Jobs that trace the same block at once write the same file."""
    settings = [
        {name: value for name, value in vars(part).items() if isinstance(value, int | float | str | tuple | list)}
        for part in block.modules()
    ]
    source = file_digest(Path(stack.call.__code__.co_filename))
    key = digest([repr(block), repr(settings), source, stack.call.__qualname__, shape, int8, _tools()])
    path = Path(constants.HF_ASSETS_CACHE, "gipl", f"block-{key}.safetensors")
    with suppress(OSError, Damaged):
        return onnx.GraphProto.FromString(read_tensors(path)[0]["graph"].numpy().tobytes())
    _announce(type(block).__name__)
    with waiting("Converting a block"):
        graph = _traced(block, stack.call, shape, int8)
    with suppress(OSError):  # nothing fails for want of a cache
        write_tensors(path, {"graph": torch.frombuffer(bytearray(graph.SerializeToString()), dtype=torch.uint8)})
        remove_drafts(path)
    return graph


@cache
def _announce(name: str) -> None:
    """The cache keeps this to one message for each model, though SAM has eight kinds of block."""
    say(f"Converting {name} to ONNX. This happens once on this machine.", "dim")


@cache
def _tools() -> list[str]:
    """The code that makes a graph out of a block."""
    sources = b"".join(Path(file).read_bytes() for file in (__file__, tracing.__file__))
    return [hashlib.sha256(sources).hexdigest(), *map(version, LIBRARIES)]


def _traced(
    block: nn.Module, call: Callable[[nn.Module, Tensor], Tensor], shape: Sequence[int | None], int8: bool
) -> onnx.GraphProto:
    def function(hidden: Tensor) -> Tensor:
        with _RuntimeOperators() if int8 else nullcontext():
            return call(block, hidden)

    example = torch.zeros([size or 3 + axis for axis, size in enumerate(shape)])
    graph = trace(function, example, [axis for axis, size in enumerate(shape) if not size], block)
    for weight in [one for one in graph.initializer if one.name.startswith("owner.")]:
        graph.initializer.remove(weight)
    return graph


class _RuntimeOperators(TorchFunctionMode):
    """Traces linear layers and attention as onnxruntime's own operators."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None) -> Any:
        replacement: Any = {linear: _linear, scaled_dot_product_attention: _attention}.get(func, func)
        return replacement(*args, **(kwargs or {}))


_operator = partial(torch.onnx.ops.symbolic, dtype=torch.float32, version=1)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The weights stand in for their own scales until `stack_graph` quantises them."""
    shape = (*input.shape[:-1], weight.shape[0])
    return _operator(f"{RUNTIME_DOMAIN}::{INT8_LINEAR}", (input, weight, weight, None, bias), shape=shape)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
    **_: Any,  # the blocks of an image tower are not causal, and a frozen one has no dropout
) -> Tensor:
    assert attn_mask is None
    heads, joined = query.shape[1], [one.transpose(1, 2).flatten(2) for one in (query, key, value)]
    attributes = {"num_heads": heads, "scale": scale or query.shape[-1] ** -0.5}
    attended = _operator(f"{RUNTIME_DOMAIN}::MultiHeadAttention", joined, attributes, shape=joined[0].shape)
    return attended.unflatten(2, (heads, -1)).transpose(1, 2)
