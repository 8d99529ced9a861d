"""The program of one rank. It talks to its launcher through the files of a private, temporary folder."""

import atexit
import json
import logging
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from gipl.errors import UserError
from gipl.files import atomic_write
from gipl.hub.specs import Compute
from gipl.logs import logging_to, quiet_libraries
from gipl.stopping import STOPS, Stopped, stopped_by
from gipl.terminal import console, progress_log

JOB, CALL, EVENTS, RESULT, ERROR = "job", "call", "events", "result", "error-{}"


@dataclass(frozen=True)
class Job:
    size: int
    compute: Compute
    log: Path
    quiet: bool
    launcher: int  # its process id


class _Events(logging.Handler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.file = path.open("a")

    def send(self, event: object) -> None:
        print(json.dumps(event), file=self.file, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(record.getMessage())


def main(folder: Path, index: int) -> None:
    for number in STOPS if index else ():  # rank 0 decides when to stop
        signal.signal(number, signal.SIG_IGN)
    job = pickle.loads((folder / JOB).read_bytes())
    threading.Thread(target=_leave_with, args=[job.launcher], daemon=True).start()
    console.quiet = job.quiet or index > 0
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        _work(folder, index, job)
    except BaseException as error:
        is_plain = isinstance(error, UserError | OSError | Stopped | KeyboardInterrupt)
        told = error if is_plain else RuntimeError(f"In process {index}: {traceback.format_exc()}")
        with atomic_write(folder / ERROR.format(index)) as draft:
            draft.write_bytes(pickle.dumps((time.time(), told)))
        os._exit(1)  # at once: an orderly exit would wait for the other ranks, which are waiting for this one
    # gloo's threads may still be freeing tensors, which aborts a Python that is shutting down.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


def _work(folder: Path, index: int, job: Job) -> None:
    quiet_libraries()
    import torch  # only now, since it takes seconds, in which a signal must find its handler

    from gipl.nn.hardware import choose_hardware
    from gipl.training.process_group import Rank, joined

    hardware = choose_hardware(job.compute)
    torch.set_num_threads(max(1, torch.get_num_threads() // job.size))
    with joined(Rank(index, job.size), folder / "rendezvous", hardware.device) as group, hardware.in_use():
        if index:
            group.serve()
            return
        progress_log.addHandler(events := _Events(folder / EVENTS))
        with logging_to(job.log), stopped_by(*STOPS[1:]):
            result = pickle.loads((folder / CALL).read_bytes())(group, events.send)
        (folder / RESULT).write_bytes(pickle.dumps(result))
        group.dismiss()


def _leave_with(launcher: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(launcher)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
