"""The peak memory of each detector's recipe, with random weights and one 800 x 1067 image at a time.

    python -m benchmarks.memory [DETECTOR ...]

Each figure is that of a new process: its resident memory on a CPU, or what torch allocates on a GPU.
"""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks.random_weights import DETECTORS, random_weights
from benchmarks.workbench import noise, planned, runner_of, trainer_of
from gipl.terminal import show_table

WORK = {"predict": None, "train": "train.checkpointing=false", "with checkpointing": "train.checkpointing=true"}


def peak_gigabytes(scratch: Path, overrides: list[str], training: str | None) -> float:
    plan = planned(scratch, "branch=finetune", *overrides, *([training] if training else []))
    if training:
        step = trainer_of(plan)
        for _ in range(2):  # the second has the optimiser's state too
            step([noise()])
    else:
        runner = runner_of(plan)
        runner.propose([runner.resize(noise())])
    return peak_so_far()


def peak_so_far() -> float:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e9
    # getrusage would include the peak of the process that started this one.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def measure(detectors: list[str]) -> None:
    rows = []
    for detector in detectors:
        with (
            tempfile.TemporaryDirectory() as name,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool,
        ):
            overrides = [f"detector={detector}", f"detector.weights={random_weights(detector, Path(name))}"]
            peaks = [pool.submit(peak_gigabytes, Path(name), overrides, work).result() for work in WORK.values()]
        rows.append([detector, *(f"{peak:.1f}" for peak in peaks)])
        print(*rows[-1], file=sys.stderr)
    show_table("Peak memory in GB", ["detector", *WORK], rows)


if __name__ == "__main__":
    measure(sys.argv[1:] or list(DETECTORS))
