"""A stage's batches, from DataLoader workers or this process, and cut into the parts that are accumulated."""

import shutil
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.utils.data import DataLoader, Dataset

from gipl.chunks import chunks
from gipl.errors import UserError
from gipl.nn.tensors import Example
from gipl.stopping import STOPS

MAX_WORKERS = 4
MIN_SHARED_MEMORY = 1e9  # bytes. Batches pass through it, and a container has only 64 MB unless it is given more


@dataclass(frozen=True)
class Part:
    """What one forward pass takes of this process's share of a batch. Without `train.accumulate`, that is all of it."""

    parts: list[list[Example]]
    index: int

    @property
    def examples(self) -> list[Example]:
        return self.parts[self.index]

    @property
    def is_last(self) -> bool:
        return self.index + 1 == len(self.parts)


def worker_count(wanted: int | Literal["auto"], device: str) -> int:
    """On a CPU, a worker would only take a core from the detector."""
    if wanted != "auto":
        return wanted
    if device != "cuda" or sys.platform != "linux" or shutil.disk_usage("/dev/shm").free < MIN_SHARED_MEMORY:
        return 0
    return min(MAX_WORKERS, max(1, torch.get_num_threads() - 1))


class Loader:
    """Each example's random draws are seeded by its index, so the number of workers changes no batch."""

    def __init__(
        self, examples: Dataset[Example | UserError], batch_size: int, parts: int, workers: int, device: str
    ) -> None:
        self.part_size, self.parts = batch_size // parts, parts
        self.batches = DataLoader(
            examples,
            batch_size,
            num_workers=workers,
            collate_fn=list,
            pin_memory=device == "cuda",
            worker_init_fn=_leave_signals_to_the_parent,
            multiprocessing_context="fork" if workers else None,  # any other would copy the model into each worker
        )
        self.running: Any = None

    def __len__(self) -> int:
        return len(self.batches) * self.parts

    def __iter__(self) -> Iterator[Part]:
        self.close()
        self.running = iter(self.batches)
        for batch in self.running:
            if faults := [example for example in batch if isinstance(example, UserError)]:
                raise faults[0]
            parts = list(chunks(batch, self.part_size))
            yield from (Part(parts, index) for index in range(self.parts))

    def close(self) -> None:
        """Stop the workers. They ignore SIGTERM, so Python would otherwise hang at exit, waiting for them."""
        if self.running is not None and self.batches.num_workers:
            self.running._shutdown_workers()
        self.running = None


def _leave_signals_to_the_parent(_: int) -> None:
    """SLURM and Ctrl-C signal every process. The parent still needs its batch, to finish the step and save."""
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)
