"""Locks that prevent duplicate work. No result depends on them, since every file is written atomically."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from gipl.terminal import log, progress_log, say


class Busy(Exception):
    """Another process is doing this work, and the caller chose not to wait."""


@contextmanager
def lock_for(work: Path, timeout: float) -> Iterator[None]:
    """Keep other processes from making `work`. Wait up to `timeout` seconds for one that is, then go on anyway.

    With a timeout of 0, raise `Busy`.
    """
    path = work.parent / ".locks" / work.name
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, fallback_to_soft=False)  # the kernel frees it when its holder dies; a soft lock would stay
    with ExitStack() as held:
        try:
            try:
                held.enter_context(lock.acquire(blocking=False))
            except Timeout:
                if not timeout:
                    raise Busy from None
                say(waiting := f"Waiting for another process to finish {work.name}", "dim")
                progress_log.info(waiting)
                held.enter_context(lock.acquire(timeout=-1 if math.isinf(timeout) else timeout, poll_interval=0.2))
        except OSError as error:  # a time-out, or a file system without locks
            log.info("Going on without the lock on %s: %s", work.name, error)
        yield
