"""Choosing the device and precision for this machine."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gipl.errors import UserError
from gipl.hub.specs import Compute
from gipl.nn.gpu_faults import cuda_fault, idle_gpu_note, mps_fault
from gipl.terminal import say

LIBRARIES = ("torch", "transformers")
NO_CHECKS = "TRANSFORMERS_DISABLE_TORCH_CHECK"
OUT_OF_MEMORY = (
    "The GPU ran out of memory. Set train.accumulate=2 or more to take each batch in parts, or "
    "train.checkpointing=true to keep fewer activations. Neither changes the recipe, and the run resumes. "
    "If one image does not fit, lower detector.image_size."
)


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str
    note: str | None = field(default=None, compare=False)  # why a GPU that the machine has is not used
    int8: tuple[str, ...] = ()  # the digests of the pretrained weights whose frozen blocks run in int8

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    def with_int8(self, weights: tuple[str, ...]) -> "Hardware":
        """A GPU is quicker in its own precision."""
        return replace(self, int8=weights) if self.device == "cpu" else self

    def arithmetic(self, weights: str) -> list[object]:
        """All that decides how the output of the weights with this digest is rounded."""
        int8 = [_version("onnxruntime")] if weights in self.int8 else []
        return [self.device, self.precision, torch.get_num_threads(), *_machine(), *int8]

    @property
    def name(self) -> str:
        if self.device == "cuda":
            return torch.cuda.get_device_name()
        return "Apple's GPU" if self.device == "mps" else "the CPU"

    def announce(self, processes: int = 1) -> None:
        if self.note:
            say(f"The GPU is not used. {self.note}", "yellow")
        precision = "float16 with loss scaling" if self.precision == "float16" else self.precision
        precision += " and TF32" if self.device == "cuda" and torch.cuda.get_device_capability()[0] >= 8 else ""
        precision += ", with frozen blocks in int8" if self.int8 else ""
        say(f"Running on {self.name} in {precision}" + (f", in {processes} processes." if processes > 1 else "."))

    @contextmanager
    def in_use(self, out_of_memory: str = OUT_OF_MEMORY) -> Iterator[None]:
        """Within the block, allow TF32, skip transformers' shape checks, and turn a GPU's errors into messages."""
        with ExitStack() as undo:
            if self.device == "cuda" and not torch.backends.cuda.matmul.allow_tf32:
                torch.backends.cuda.matmul.allow_tf32 = True
                undo.callback(setattr, torch.backends.cuda.matmul, "allow_tf32", False)
            if self.device != "cpu":
                undo.enter_context(without_shape_checks())
            try:
                yield
            except RuntimeError as error:
                said = str(error)
                if isinstance(error, torch.OutOfMemoryError) or "out of memory" in said or "ALLOC_FAILED" in said:
                    raise UserError(out_of_memory) from error
                if self.device == "mps" and isinstance(error, NotImplementedError):
                    raise UserError(f"{said.partition('. ')[0]}. Use train.device=cpu.") from error
                raise


@contextmanager
def without_shape_checks() -> Iterator[None]:
    """transformers' checks make every decoder layer wait for the GPU, and torch 2.11 cannot export them."""
    with ExitStack() as undo:
        if NO_CHECKS not in os.environ:
            os.environ[NO_CHECKS] = "1"
            undo.callback(os.environ.pop, NO_CHECKS, None)
        yield


_version = cache(version)


@cache
def _machine() -> list[object]:
    return [torch.backends.cpu.get_cpu_capability(), torch.cpu._is_amx_tile_supported(), *map(version, LIBRARIES)]


def allowed_cpus(cgroup: Path = Path("/sys/fs/cgroup/cpu.max")) -> int | None:
    """A job's or a container's share. torch knows only which cores it may run on, and those can be many more."""
    shares = [int(share)] if (share := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdecimal() else []
    with suppress(OSError, ValueError):  # no cgroup, or a quota of "max"
        quota, period = map(int, cgroup.read_text().split())
        shares.append(math.ceil(quota / period))
    return min(shares, default=None)


def keep_float32(*layers: nn.Module) -> None:
    """Take these layers, each of one tensor or one list of them, out of mixed precision.

    A strided convolution needs it if its input can be one cell wide: in bfloat16, a CPU's gradient is then garbage.
    """

    def exact(forward: Callable[[Any], Tensor], values: Tensor | Sequence[Tensor]) -> Tensor:
        with torch.autocast(values[0].device.type, enabled=False):
            return forward(values.float() if isinstance(values, Tensor) else [one.float() for one in values])

    for layer in layers:
        layer.forward = partial(exact, layer.forward)


def repair_batch_norm(network: nn.Module) -> None:
    """On a CPU, torch's BatchNorm misreads a transposed gradient of a single image, as RT-DETR gives it."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.register_forward_hook(_make_the_gradient_contiguous)


def _make_the_gradient_contiguous(_: nn.Module, __: object, output: Tensor) -> None:
    if output.requires_grad and output.is_cpu:
        output.register_hook(Tensor.contiguous)


def choose_hardware(compute: Compute, operators: Sequence[str] = ()) -> Hardware:
    """`operators` are those that the model needs and Apple's GPU may lack."""
    device, note = _device(compute.device, operators)
    precisions = _precisions(device)
    if compute.precision == "int8" and device != "cpu":
        raise UserError("train.precision=int8 is for a CPU. Use train.precision=auto, or train.device=cpu.")
    if compute.precision not in ("auto", "int8", *precisions):
        raise UserError(f"This {device} device has no {compute.precision} instructions. Use train.precision=auto.")
    if (allowed := allowed_cpus()) and allowed < torch.get_num_threads() and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(allowed)
    return Hardware(device, compute.precision if compute.precision in precisions else precisions[0], note)


def _device(wanted: str, operators: Sequence[str]) -> tuple[str, str | None]:
    if wanted == "cpu":
        return wanted, None
    if wanted != "auto":
        if fault := cuda_fault() if wanted == "cuda" else mps_fault(operators):
            raise UserError(f"train.device={wanted} cannot be used. {fault} To use the CPU, set train.device=cpu.")
        return wanted, None
    if torch.backends.mps.is_available():
        return ("cpu", fault) if (fault := mps_fault(operators)) else ("mps", None)
    return ("cpu", idle_gpu_note()) if cuda_fault() else ("cuda", None)


def _precisions(device: str) -> list[str]:
    """Those that the device has instructions for, best first. An emulated one can be a hundred times slower."""
    if device == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return ["bfloat16", "float16", "float32"]
        return ["float16", "float32"] if torch.cuda.get_device_capability()[0] >= 7 else ["float32", "float16"]
    return ["bfloat16", "float32"] if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else ["float32"]
