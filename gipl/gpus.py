"""This machine's NVIDIA GPUs as its driver lists them, and which build of torch suits them. It needs no torch."""

import os
import subprocess
from dataclasses import dataclass
from importlib.metadata import version

# torch's builds, newest first, each with the oldest driver and the range of compute capabilities that it serves.
BUILDS = {"cu130": (580, 7.5, 99), "cu126": (525, 5.0, 9.0)}


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    driver: int
    capability: float


def nvidia_gpus() -> list[Gpu]:
    """Empty without a working driver."""
    ask = ["nvidia-smi", "--query-gpu=uuid,name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        lines = subprocess.run(ask, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()
        rows = (line.split(", ") for line in lines)
        return [Gpu(uuid, name, int(driver.split(".")[0]), float(level)) for uuid, name, driver, level in rows]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as entries for CUDA_VISIBLE_DEVICES."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [gpu.uuid for gpu in nvidia_gpus()]
    return [entry for entry in listed.replace(" ", "").split(",") if entry not in ("", "-1")]


def remedy_for(gpu: Gpu) -> str:
    """What to install so that torch can use this card."""
    serving = {build: driver for build, (driver, low, high) in BUILDS.items() if low <= gpu.capability <= high}
    if not serving:
        return "No current build of torch supports this card."
    for build, driver in serving.items():
        if gpu.driver >= driver:
            packages = " ".join(f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "torchvision"))
            index = f"https://download.pytorch.org/whl/{build}"
            return f"Install the build that fits: pip install --force-reinstall {packages} --index-url {index}"
    return f"Update the NVIDIA driver to version {min(serving.values())} or later."
