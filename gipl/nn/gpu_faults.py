"""Why torch cannot use a GPU, in words. Nothing here starts work on one."""

import os
import re
import warnings
from collections.abc import Sequence

import torch

from gipl.gpus import nvidia_gpus, remedy_for, visible_gpus


def cuda_fault() -> str | None:
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        if torch.cuda.is_available() and _has_kernels():
            return None
    if not (gpus := nvidia_gpus()):
        return "torch finds no GPU, and nvidia-smi is missing or lists none. Check the node and its driver."
    if not visible_gpus():
        return f"CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']} hides every GPU. Unset it."
    gpu, cuda = min(gpus, key=lambda gpu: gpu.capability), torch.version.cuda
    if not cuda:
        return f"This build of torch has no CUDA, so it cannot use the {gpu.name}. {remedy_for(gpu)}"
    if torch.cuda.is_available():
        return f"This build of torch has no kernels for the {gpu.name}. {remedy_for(gpu)}"
    if gpu.driver < (580 if int(cuda.split(".")[0]) >= 13 else 525):
        return f"The NVIDIA driver {gpu.driver} is too old for this build of torch, with CUDA {cuda}. {remedy_for(gpu)}"
    cause = f" ({str(said[0].message).partition(' (Triggered')[0]})" if said else ""
    return f"CUDA does not start on the {gpu.name}{cause}. Check the driver, and CUDA_VISIBLE_DEVICES."


def idle_gpu_note() -> str | None:
    """The fault, if this machine has a GPU that the user has not hidden."""
    return cuda_fault() if visible_gpus() and nvidia_gpus() else None


def _has_kernels() -> bool:
    """Machine code (sm_) serves the later cards of its generation, and PTX (compute_) all later cards."""
    if torch.version.hip:
        return True
    major, minor = torch.cuda.get_device_capability()
    built = [(kind, int(level)) for kind, level in re.findall(r"(sm|compute)_(\d+)", str(torch.cuda.get_arch_list()))]
    return any(level <= 10 * major + minor and (kind == "compute" or level // 10 == major) for kind, level in built)


def mps_fault(operators: Sequence[str]) -> str | None:
    if not torch.backends.mps.is_available():
        return "This machine has no Apple GPU that torch can use."
    lacking = [name for name in operators if not torch._C._dispatch_has_kernel_for_dispatch_key(name, "MPS")]
    return f"On Apple's GPU, torch lacks {', '.join(lacking)}, which this detector needs." if lacking else None
