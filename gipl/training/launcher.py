"""Starting a run's ranks with torch's elastic launcher, and ending them all when one fails.

This process only supervises, so it stays free to notice a dead rank while the others are blocked on a GPU.
"""

import os
import pickle
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO, TypeVar

from pydantic import TypeAdapter
from torch.distributed.elastic.multiprocessing.api import DefaultLogsSpecs, SubprocessContext

from gipl.errors import UserError
from gipl.hub.specs import Compute
from gipl.stopping import STOPS, Stopped, keeping_handlers
from gipl.store.curves import Point, Watcher
from gipl.terminal import console, progress_log
from gipl.training import rank_main
from gipl.training.process_group import ProcessGroup

T = TypeVar("T")

POLL_SECONDS = 0.1
EVENT: TypeAdapter[str | list[Point]] = TypeAdapter(str | list[Point])  # a note on the progress, or new points


class _Ranks(SubprocessContext):
    failed: dict[int, int] | None = None  # the exit code of each rank that ended before the others were killed

    def close(self, death_sig: signal.Signals | None = None, timeout: int = 30) -> None:
        """Kill the ranks. SIGTERM would not do: rank 0 defers it until its step ends, and the others ignore it."""
        if self.failed is None:
            self.failed = {rank: code for rank, one in self.subprocess_handlers.items() if (code := one.proc.poll())}
        super().close(getattr(signal, "SIGKILL", signal.SIGTERM), timeout)


def launch(size: int, compute: Compute, log: Path, watch: Watcher, function: Callable[[ProcessGroup, Watcher], T]) -> T:
    """Call `function` in rank 0 of `size` new processes. A single rank is this process."""
    if size == 1:
        return function(ProcessGroup(), watch)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / rank_main.CALL).write_bytes(pickle.dumps(function))
        job = rank_main.Job(size, compute, log, console.quiet, os.getpid())
        (folder / rank_main.JOB).write_bytes(pickle.dumps(job))
        ranks = _Ranks(
            name="gipl",
            entrypoint=sys.executable,
            args={rank: ("-P", "-m", rank_main.__name__, name, rank) for rank in range(size)},
            envs={rank: {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))} for rank in range(size)},
            logs_specs=DefaultLogsSpecs(str(folder / "logs")),
        )
        with (folder / rank_main.EVENTS).open("w+") as events:
            _supervise(ranks, events, watch)
        if ranks.failed:
            raise _first_error(ranks.failed, folder)
        return pickle.loads((folder / rank_main.RESULT).read_bytes())


def _supervise(ranks: _Ranks, events: TextIO, watch: Watcher) -> None:
    unread = ""

    def relay_until_the_end() -> None:
        nonlocal unread
        is_over = False
        while not is_over:
            time.sleep(POLL_SECONDS)
            is_over = ranks.wait(0) is not None
            *lines, unread = (unread + events.read()).split("\n")
            for event in map(EVENT.validate_json, lines):
                if isinstance(event, str):
                    progress_log.info(event)
                else:
                    watch(event)

    taken_by_elastic = [signal.Signals[name] for name in ("SIGHUP", "SIGQUIT") if hasattr(signal, name)]
    try:
        with keeping_handlers([*STOPS, *taken_by_elastic]):
            ranks.start()
        try:
            relay_until_the_end()
        except (Stopped, KeyboardInterrupt) as stop:  # rank 0 finishes its step and saves, unless Ctrl-C comes again
            with suppress(ProcessLookupError):
                os.kill(ranks.pids()[0], stop.number if isinstance(stop, Stopped) else signal.SIGINT)
            relay_until_the_end()
            raise
    finally:
        ranks.close()


def _first_error(failed: dict[int, int], folder: Path) -> BaseException:
    """The error of the rank that failed first. The later errors only report their lost connection to it."""
    for rank, code in failed.items():
        if not (folder / rank_main.ERROR.format(rank)).exists():
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            return UserError(
                f"Process {rank} of the run {how}. If memory ran out, ask for more or lower train.devices."
            )
    errors: list[tuple[float, Any]] = [
        pickle.loads(path.read_bytes()) for path in folder.glob(rank_main.ERROR.format("*"))
    ]
    return min(errors, key=lambda timed: timed[0])[1]
