"""The runs of a command, one after another in this process."""

import gc
import math
import signal
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gipl.execution.run import run
from gipl.planning.plan import Plan
from gipl.stopping import stopped_by
from gipl.store.locks import Busy, lock_for
from gipl.store.run_folder import is_disk_full, reason_for
from gipl.store.status import Status, heartbeat, is_finished, statuses, this_process, write_status
from gipl.terminal import say
from gipl.tracking.overview import Countdown
from gipl.tracking.summary import show_result


@contextmanager
def queued_here(runs: Sequence[Plan]) -> Iterator[None]:
    """Show the unfinished runs as waiting for this process, and let SIGTERM stop it in good order."""
    waiting = [plan.folder for plan in runs if not is_finished(plan.folder)]
    for folder, status in statuses(waiting).items():
        if not status.active and status.state != "finished":
            write_status(folder, Status(state="queued", process=this_process()))
    with heartbeat(waiting), stopped_by(signal.SIGTERM):
        yield


def run_here(runs: Sequence[Plan]) -> None:
    """A run that fails says so in its status, and the next one starts. Only a lone run's error is raised."""
    waiting = {plan.folder for plan in runs if not is_finished(plan.folder)}
    # A run that another command is doing goes to the back, so that two copies of a sweep split its runs between them.
    turns, countdown = deque((plan, 0.0) for plan in runs), Countdown(len(waiting))
    with queued_here(runs):
        while turns:
            plan, timeout = turns.popleft()
            is_counted = plan.folder in waiting and len(runs) > 1
            try:
                with lock_for(plan.folder, timeout):
                    if is_counted:
                        say(f"\n{countdown.start()}", "bold")
                    show_result(plan, run(plan, math.inf))
            except Busy:
                turns.append((plan, math.inf))
                continue
            except Exception as error:
                if len(runs) == 1 or is_disk_full(error) or is_finished(plan.folder):
                    raise
                say(f"Failed: {reason_for(error)}", "red")
            if is_counted:
                countdown.end()
            gc.collect()  # a failed run's model
