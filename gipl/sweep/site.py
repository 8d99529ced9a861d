"""What a SLURM site allows, and an environment in which to submit to it."""

import getpass
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from gipl.store.status import ENDED, ask_slurm, queue_of

DEFAULT_ARRAY_SIZE = 1000
OF_AN_ALLOCATION = r"(SLURM|SLURMD|SRUN|SUBMITIT|PMIX?)_.*|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
OF_THE_SITE = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


def max_array_size() -> int:
    """The most jobs in one array, by the cluster's configuration. A site without arrays gets 1."""
    config = ask_slurm("scontrol", "show", "config") or ""
    limits = re.findall(r"(?:^MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config, re.MULTILINE)
    return max(1, min(map(int, limits), default=DEFAULT_ARRAY_SIZE))


def jobs_in_queue() -> int | None:
    """All of this user's, since a site's cap counts them all. None if SLURM does not answer."""
    queue = queue_of({getpass.getuser()})
    return None if queue is None else sum(state not in {*ENDED, "COMPLETED"} for state, _ in queue.values())


@contextmanager
def outside_any_allocation() -> Iterator[None]:
    """A job inherits the variables of the `salloc` or job that it is submitted from, and its `srun` then fails."""
    inside = "SLURM_JOB_ID" in os.environ
    names = [name for name in os.environ if inside and re.fullmatch(OF_AN_ALLOCATION, name) and name not in OF_THE_SITE]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)
