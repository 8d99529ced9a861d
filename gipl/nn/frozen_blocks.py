"""Running a stack of frozen transformer blocks: in torch or, within `in_onnxruntime`, in int8."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor, nn

from gipl.files import digest


@dataclass(frozen=True)
class Stack:
    """Blocks that follow each other. Only the first may change the shape, in which None is an axis of any size."""

    blocks: Sequence[nn.Module]
    call: Callable[[nn.Module, Tensor], Tensor]  # runs one block
    input_shape: tuple[int | None, ...]
    output_shape: tuple[int | None, ...]

    def __call__(self, hidden: Tensor) -> Tensor:
        if self.blocks and (backend := _backend.get()):
            return backend(self, hidden.float())
        for block in self.blocks:
            hidden = self.call(block, hidden)
        return hidden


Backend = Callable[[Stack, Tensor], Tensor]
_backend: ContextVar[Backend | None] = ContextVar("backend", default=None)
_SESSIONS: LRUCache[str, Any] = LRUCache(12)  # they serve every stage and run of this process; a default run has 7


def token_stack(blocks: Sequence[nn.Module], call: Callable[[nn.Module, Tensor], Tensor], width: int) -> Stack:
    """The blocks of a plain ViT, which take images x tokens x width."""
    return Stack(list(blocks), call, (None, None, width), (None, None, width))


@contextmanager
def running_stacks(backend: Backend) -> Iterator[None]:
    """Within the block, every `Stack` is handed to `backend`, unless an enclosing block has chosen one."""
    token = _backend.set(_backend.get() or backend)
    try:
        yield
    finally:
        _backend.reset(token)


def in_onnxruntime(network: nn.Module, identity: object) -> AbstractContextManager[None]:
    """Within the block, the network's stacks run in int8, without gradients. `identity` stands for its weights."""

    def run(stack: Stack, hidden: Tensor) -> Tensor:
        first = next(name for name, module in network.named_modules() if module is stack.blocks[0])
        changes = sum(weight._version for block in stack.blocks for weight in block.parameters())
        if (key := digest([identity, first, len(stack.blocks), changes, torch.get_num_threads()])) not in _SESSIONS:
            from gipl.nn.onnx.blocks import stack_graph
            from gipl.nn.onnx.session import open_session
            from gipl.nn.onnx.tracing import as_model

            _SESSIONS[key] = open_session(as_model(stack_graph(stack, int8=True)))
        session = _SESSIONS[key]
        return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: hidden.contiguous().numpy()})[0])

    return running_stacks(run)
