"""What the ranks do in the tests of the launcher. They import this file, so it imports little."""

import atexit
import os
import signal
import time
from pathlib import Path

from torch import distributed

from gipl.errors import UserError


def in_every_rank(function, arguments, processes, watch):
    watch([{"loss": 1.5}])
    return processes.run(function, *arguments)


def note_the_teardown(rank):
    atexit.register(lambda: Path(f"rank{rank.index}").write_text(f"has a group: {distributed.is_initialized()}"))
    return rank.index, distributed.get_world_size()


def fail(rank, failing, how):
    """The other rank hangs, as it would under NCCL."""
    Path(f"pid{rank.index}").write_text(str(os.getpid()))
    distributed.barrier()
    if rank.index != failing:
        time.sleep(600)
    Path("failed").touch()
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    raise {"user": UserError, "bug": ValueError}[how]("Its own words.")
