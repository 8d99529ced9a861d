"""The device and precision that this machine is good at."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from gipl.errors import UserError
from gipl.runs.specs import Compute


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.precision == "bfloat16")


def keep_float32(*layers: nn.Module) -> None:
    """Take these layers, each of one input, out of mixed precision.

    A strided convolution needs it if its input can be one cell wide: in bfloat16, a CPU's gradient is then garbage.
    """

    def exact(forward: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        with torch.autocast(values.device.type, enabled=False):
            return forward(values.float())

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
    return Hardware(device, "bfloat16" if native and compute.precision != "float32" else "float32")
