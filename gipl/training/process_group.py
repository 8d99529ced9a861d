"""The ranks of one run, one for each device, as they see each other.

Rank 0 does the run, and alone writes its files. It sends the others one `fit` or one prediction at a time.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import distributed

from gipl.errors import UserError
from gipl.terminal import counted

T = TypeVar("T")

TIMEOUT = timedelta(hours=12)  # a rank waits this long while rank 0 labels a round. The launcher notices a dead one


@dataclass(frozen=True)
class Rank:
    index: int = 0
    size: int = 1


class ProcessGroup:
    """Without arguments, this process alone."""

    def __init__(self, rank: Rank | None = None, control: Any = None) -> None:
        """`control` is a gloo group, in which a rank can wait without keeping its GPU busy."""
        self.rank, self.control = rank or Rank(), control

    def run(self, function: Callable[..., T], *arguments: Any, **first_only: Any) -> list[T]:
        """From rank 0, call `function(rank, *arguments)` in every rank, and return what each returns."""
        self._share((function, arguments))
        return self._gather(function(self.rank, *arguments, **first_only))

    def serve(self) -> None:
        """In any other rank, do what rank 0 asks until it calls `dismiss`."""
        while call := self._share(None):
            function, arguments = call
            self._gather(function(self.rank, *arguments))

    def dismiss(self) -> None:
        self._share(None)

    def _share(self, value: Any) -> Any:
        values = [value]
        if self.control:
            distributed.broadcast_object_list(values, src=0, group=self.control)
        return values[0]

    def _gather(self, value: T) -> list[T]:
        values = [value] * self.rank.size
        if self.control:
            distributed.gather_object(value, None if self.rank.index else values, dst=0, group=self.control)
        return values


@contextmanager
def joined(rank: Rank, rendezvous: Path, device: str) -> Iterator[ProcessGroup]:
    """Under NCCL, destroying the group waits for every rank. So one that fails leaves the teardown to the launcher."""
    if device == "mps":
        raise UserError(f"train.devices={rank.size}, but a Mac has one GPU. Remove it, or set train.device=cpu.")
    if device == "cuda":
        if (found := torch.cuda.device_count()) < rank.size:
            raise UserError(f"train.devices={rank.size}, but torch finds only {counted(found, 'GPU')}. Lower it.")
        torch.cuda.set_device(rank.index)
    if sys.platform == "linux":  # all are on one machine, so none needs to listen to the network
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    store, backend = distributed.FileStore(str(rendezvous), rank.size), "nccl" if device == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank.index, world_size=rank.size, timeout=TIMEOUT)
    yield ProcessGroup(rank, distributed.new_group(backend="gloo", timeout=TIMEOUT))
    distributed.destroy_process_group()
