"""`status.json`: a run's last reported state, checked against whether its process or job is still alive."""

import getpass
import os
import socket
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import psutil
from pydantic import ValidationError

from gipl.config.fields import Frozen
from gipl.errors import UserError
from gipl.files import write_json
from gipl.hub.card import CARD, MODEL, RESULT, is_intact, read_card

STATUS = "status.json"
HEARTBEAT = 30  # seconds between touches of the file
HEARTBEAT_TIMEOUT = 300  # seconds without one, after which a process on another machine counts as dead
# A job that SLURM shows as COMPLETED has a result, though a network file system may not show it yet.
ENDED = {"BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}

State = Literal["queued", "running", "finished", "incomplete", "failed", "missing"]


class Process(Frozen):
    host: str
    pid: int
    born: float  # tells it from a later process with the same id


class Job(Frozen):
    id: str
    user: str
    stages: tuple[str, ...]  # the keys of those that it may compute, so that a later sweep can wait for it


class Status(Frozen):
    state: State
    progress: str | None = None
    error: str | None = None
    process: Process | None = None
    job: Job | None = None

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def has_result(self) -> bool:
        return self.state in ("finished", "incomplete")


def _lacking(folder: Path) -> list[str]:
    """The files of the run's model and predictions that are gone or empty."""
    try:
        names = [*(f"{MODEL}/{name}" for name in read_card(folder / MODEL).tensors), "predictions.json"]
    except (UserError, OSError):
        return [f"{MODEL}/{CARD}"]
    return [name for name in names if not (folder / name).is_file() or not (folder / name).stat().st_size]


def is_finished(folder: Path) -> bool:
    """Whether the run's files exist. They are not read, so this is quick enough to poll."""
    return (folder / RESULT).is_file() and not _lacking(folder)


def is_verified(folder: Path) -> bool:
    """Whether the run is finished, and its model undamaged. This reads all of the model."""
    return is_finished(folder) and is_intact(folder / MODEL)


def this_process() -> Process:
    return Process(host=socket.gethostname(), pid=os.getpid(), born=psutil.Process().create_time())


def our_job(id_: str, stages: Iterable[str]) -> Job:
    return Job(id=id_, user=getpass.getuser(), stages=tuple(stages))


def write_status(folder: Path, status: Status) -> None:
    write_json(folder / STATUS, status.model_dump(exclude_none=True))


@contextmanager
def heartbeat(folders: Sequence[Path]) -> Iterator[None]:
    """Show other machines that this process is still working on these runs."""
    over = threading.Event()

    def beat() -> None:
        while not over.wait(HEARTBEAT):
            for folder in folders:
                with suppress(OSError):
                    os.utime(folder / STATUS)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def read_status(folder: Path) -> Status | None:
    try:
        return Status.model_validate_json((folder / STATUS).read_bytes())
    except (OSError, ValidationError):
        return None


def reported_status(folder: Path) -> Status:
    """The state that the run has reported. Only its files decide whether it has finished."""
    status = read_status(folder)
    if is_finished(folder):
        return Status(state="finished")
    if status and status.state != "finished":
        return status
    if (folder / RESULT).is_file():
        return Status(
            state="incomplete", progress=f"It has lost {', '.join(_lacking(folder))}. The same command restores it."
        )
    return Status(state="missing")


def statuses(folders: Iterable[Path]) -> dict[Path, Status]:
    """The true status of each run: one whose process or job has gone has failed."""
    said = {folder: reported_status(folder) for folder in folders}
    queue = queue_of({status.job.user for status in said.values() if status.job and status.active})
    found = {}
    for folder, status in said.items():
        found[folder] = _checked(folder, status, queue) if status.active else status
        if found[folder].state != status.state and (since := reported_status(folder)) != status:
            found[folder] = since  # the run wrote a new state while SLURM was being asked
    return found


def _checked(folder: Path, status: Status, queue: dict[str, tuple[str, str]] | None) -> Status:
    def ended(how: str) -> Status:
        when = f" ({status.progress})" if status.progress else ""
        return Status(state="failed", error=f"{how}{when}. The same command resumes it.", job=status.job)

    if status.job and queue is not None:
        state, reason = queue.get(status.job.id, ("", ""))
        if not state or state in ENDED:
            return ended(f"Its job {status.job.id} ended" + (f" as {state}" if state else ""))
        if state == "PENDING":
            waiting = "Waiting" + ("" if reason in ("", "None") else f" ({reason})")
            return status.model_copy(update={"state": "queued", "progress": waiting})
    elif status.process and not _is_alive(status.process, folder / STATUS):
        how = "unexpectedly" if status.state == "running" else "before the run started"
        return ended(f"Its process on {status.process.host} ended {how}")
    return status


def _is_alive(process: Process, heartbeat_file: Path) -> bool:
    try:
        if process.host != socket.gethostname():
            return time.time() - heartbeat_file.stat().st_mtime < HEARTBEAT_TIMEOUT
        found = psutil.Process(process.pid)
        # The start time is worked out from the clock, which may have been set since.
        return abs(found.create_time() - process.born) < 5 and found.status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.NoSuchProcess):
        return False


def queue_of(users: set[str]) -> dict[str, tuple[str, str]] | None:
    """The state of each of these users' jobs, with its reason. None where SLURM cannot be asked."""
    ask = ["squeue", "--noheader", "--array", "--all", "--states=all", "--format=%i|%T|%r", f"--user={','.join(users)}"]
    if not users or (lines := ask_slurm(*ask)) is None:
        return None
    return {id_: (state, reason) for id_, state, reason in (line.split("|", 2) for line in lines.splitlines())}


def ask_slurm(*command: str) -> str | None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}  # filters
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60, env=environment).stdout
    except (OSError, subprocess.SubprocessError):
        return None
