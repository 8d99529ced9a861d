"""The processes of one run, one for each device.

The first does the run, and alone writes its files. It sends the workers one `fit` or one prediction at a time.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import distributed

from gipl.errors import UserError
from gipl.hub.specs import Compute
from gipl.nn.hardware import choose_hardware
from gipl.stopping import STOPS
from gipl.terminal import console

T = TypeVar("T")

TIMEOUT = timedelta(hours=2)  # the workers wait this long while the first process labels a round


@dataclass(frozen=True)
class Rank:
    index: int = 0
    size: int = 1


class ProcessGroup(ExitStack):
    def __init__(self, size: int, compute: Compute) -> None:
        super().__init__()
        self.size, self.compute = size, compute
        self.pipes: list[Connection] = []

    def run(self, function: Callable[..., T], *arguments: Any, **first_only: Any) -> list[T]:
        """Call `function(rank, *arguments)` in each process, and return what each returns."""
        try:
            if self.size > 1 and not self.pipes:
                self._start()
            for pipe in self.pipes:
                pipe.send_bytes(pickle.dumps((function, arguments)))
            return [function(Rank(0, self.size), *arguments, **first_only), *map(_answer, self.pipes)]
        except RuntimeError:  # all that this process sees of a worker's error is a broken connection
            for pipe in self.pipes:
                if pipe.poll(1):
                    _answer(pipe)
            raise

    def _start(self) -> None:
        device = choose_hardware(self.compute).device
        if device == "cuda" and torch.cuda.device_count() < self.size:
            raise UserError(f"train.devices={self.size}, but torch finds {torch.cuda.device_count()} GPUs. Lower it.")
        self.callback(torch.set_num_threads, torch.get_num_threads())
        rendezvous = Path(self.enter_context(tempfile.TemporaryDirectory())) / "meeting"
        place = (rendezvous, device, max(1, torch.get_num_threads() // self.size))
        context = multiprocessing.get_context("spawn")
        for index in range(1, self.size):
            ours, theirs = context.Pipe()
            worker = context.Process(target=_work, args=(theirs, Rank(index, self.size), *place))
            worker.start()
            theirs.close()
            self.callback(worker.join)
            self.callback(worker.kill)
            self.pipes.append(ours)
        for pipe in self.pipes:
            _answer(pipe)
        _join(Rank(0, self.size), *place)
        self.callback(distributed.destroy_process_group)


def _join(rank: Rank, rendezvous: Path, device: str, threads: int) -> None:
    torch.set_num_threads(threads)
    if device == "cuda":
        torch.cuda.set_device(rank.index)
    if sys.platform == "linux":  # all are on one machine, so none needs to listen to the network
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    store = distributed.FileStore(str(rendezvous), rank.size)
    backend = "nccl" if device == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank.index, world_size=rank.size, timeout=TIMEOUT)


def _answer(pipe: Connection) -> Any:
    try:
        answer = pickle.loads(pipe.recv_bytes())
    except (EOFError, ConnectionError):
        raise UserError("One of the run's processes died. Check the memory, or lower train.devices.") from None
    if isinstance(answer, Exception):
        raise answer
    return answer


def _work(pipe: Connection, rank: Rank, rendezvous: Path, device: str, threads: int) -> None:
    for number in STOPS:  # the first process decides when to stop
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    console.quiet = True
    pipe.send_bytes(pickle.dumps("ready"))
    try:
        _join(rank, rendezvous, device, threads)
        while True:
            function, arguments = pickle.loads(pipe.recv_bytes())
            pipe.send_bytes(pickle.dumps(function(rank, *arguments)))
    except Exception as error:
        told = error if isinstance(error, UserError) else Exception(f"Process {rank.index}: {traceback.format_exc()}")
        with suppress(OSError):
            pipe.send_bytes(pickle.dumps(told))
    os._exit(1)  # at once: the others are waiting for this one's gradients


def _leave_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
