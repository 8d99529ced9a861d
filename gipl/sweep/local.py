"""The runs of a command, one after another in this process."""

import errno
import gc
import math
import signal
from collections import deque
from collections.abc import Sequence

from gipl import experiment
from gipl.runs.folder import reason_for
from gipl.runs.locks import Busy, claim
from gipl.runs.plan import Plan
from gipl.runs.status import Status, heartbeat, is_finished, statuses, this_process, write_status
from gipl.runs.summary import show_result
from gipl.stopping import stopped_by
from gipl.terminal import say


def run_here(runs: Sequence[Plan]) -> None:
    """A run that fails says so in its status, and the next one starts. Only a lone run's error is raised."""
    waiting = [plan.folder for plan in runs if not is_finished(plan.folder)]
    for folder, status in statuses(waiting).items():
        if not status.active and status.state != "finished":
            write_status(folder, Status(state="queued", process=this_process()))

    # A run that another command is doing goes to the back, so that two copies of a sweep share it out.
    turns = deque((plan, 0.0) for plan in runs)
    with heartbeat(waiting), stopped_by(signal.SIGTERM):
        while turns:
            plan, patience = turns.popleft()
            try:
                with claim(plan.folder, patience):
                    show_result(plan, experiment.run(plan, math.inf))
            except Busy:
                turns.append((plan, math.inf))
            except Exception as error:
                disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
                if len(runs) == 1 or disk_full or is_finished(plan.folder):
                    raise
                say(f"Failed: {reason_for(error)}", "red")
            gc.collect()  # a failed run's model
