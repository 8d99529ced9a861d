"""The states of runs, in words."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from gipl.store.run_folder import LOG
from gipl.store.status import Status

JOBS = "slurm"  # the folder for job scripts and their output
STYLES = {
    "finished": "green",
    "running": "cyan",
    "queued": None,
    "missing": "yellow",
    "incomplete": "yellow",
    "failed": "red",
}


def tally(found: Iterable[Status]) -> str:
    counts = Counter(status.state for status in found)
    return ", ".join(f"{count} {state}" for state in STYLES for found, count in counts.items() if found == state)


def describe(folder: Path, status: Status) -> str:
    """The run's name, with its progress or with its error and logs."""
    if status.state == "missing":
        return f"{folder.name}  It has no files. The same command makes them."
    if status.state != "failed":
        return "  ".join(filter(None, [folder.name, f"job {status.job.id}" if status.job else "", status.progress]))
    logs = [folder / LOG, *([folder.parent / JOBS / f"{status.job.id}_0_log.out"] if status.job else [])]
    lines = [folder.name, *(status.error or "").splitlines(), *(f"Log: {path}" for path in logs if path.is_file())]
    return "\n      ".join(lines)
