"""Choosing the device and precision for this machine."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gipl.errors import UserError
from gipl.hub.specs import Compute

LIBRARIES = ("torch", "transformers")


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    @property
    def arithmetic(self) -> list[object]:
        """All that decides how a result is rounded."""
        return [self.device, self.precision, torch.get_num_threads(), *_machine()]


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


def choose_hardware(compute: Compute) -> Hardware:
    if compute.device == "cuda" and not torch.cuda.is_available():
        raise UserError("train.device=cuda, but torch finds no GPU. Check the driver, or use train.device=cpu.")
    device = "cuda" if compute.device != "cpu" and torch.cuda.is_available() else "cpu"
    # Emulated bfloat16 can be a hundred times slower than float32.
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    if compute.precision == "bfloat16" and not native:
        raise UserError(f"This {device} device has no bfloat16 instructions. Use train.precision=auto.")
    if (allowed := allowed_cpus()) and allowed < torch.get_num_threads() and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(allowed)
    return Hardware(device, "bfloat16" if native and compute.precision != "float32" else "float32")
