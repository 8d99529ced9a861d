"""Locks that save work. No file depends on them: each is written whole, and a stage that is there first stays."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from gipl.terminal import log, progress_log, say


class Busy(Exception):
    """Another process is doing this work, and the caller chose not to wait."""


@contextmanager
def claim(work: Path, patience: float) -> Iterator[None]:
    """Keep other processes from making `work`. Wait `patience` seconds for one that is at it, then make it anyway.

    With no patience, raise `Busy`.
    """
    path = work.parent / ".locks" / work.name
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, fallback_to_soft=False)  # the kernel frees it when its holder dies; a soft lock would stay
    with ExitStack() as held:
        try:
            try:
                held.enter_context(lock.acquire(blocking=False))
            except Timeout:
                if not patience:
                    raise Busy from None
                say(waiting := f"Waiting for another process to finish {work.name}", "dim")
                progress_log.info(waiting)
                held.enter_context(lock.acquire(timeout=-1 if math.isinf(patience) else patience, poll_interval=0.2))
        except OSError as error:  # a time-out, or a file system without locks
            log.info("Going on without the lock on %s: %s", work.name, error)
        yield
