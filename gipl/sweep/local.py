"""The runs of a command, one after another in this process."""

import errno
import gc
import math
import signal
from collections import deque
from collections.abc import Sequence

from gipl.execution.run import run
from gipl.planning.plan import Plan
from gipl.stopping import stopped_by
from gipl.store.locks import Busy, lock_for
from gipl.store.run_folder import reason_for
from gipl.store.status import Status, heartbeat, is_finished, statuses, this_process, write_status
from gipl.terminal import say
from gipl.tracking.summary import show_result


def run_here(runs: Sequence[Plan]) -> None:
    """A run that fails says so in its status, and the next one starts. Only a lone run's error is raised."""
    waiting = [plan.folder for plan in runs if not is_finished(plan.folder)]
    for folder, status in statuses(waiting).items():
        if not status.active and status.state != "finished":
            write_status(folder, Status(state="queued", process=this_process()))

    # A run that another command is doing goes to the back, so that two copies of a sweep split its runs between them.
    turns = deque((plan, 0.0) for plan in runs)
    with heartbeat(waiting), stopped_by(signal.SIGTERM):
        while turns:
            plan, timeout = turns.popleft()
            try:
                with lock_for(plan.folder, timeout):
                    show_result(plan, run(plan, math.inf))
            except Busy:
                turns.append((plan, math.inf))
            except Exception as error:
                disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
                if len(runs) == 1 or disk_full or is_finished(plan.folder):
                    raise
                say(f"Failed: {reason_for(error)}", "red")
            gc.collect()  # a failed run's model
