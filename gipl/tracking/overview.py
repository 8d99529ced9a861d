"""The states of runs, in words."""

import time
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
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


class Countdown:
    """Says which run of a sweep is starting and, from the mean time of those that have ended, how long is left."""

    def __init__(self, runs: int, at_once: int = 1) -> None:
        self.runs, self.at_once = runs, at_once
        self.starts: list[float] = []
        self.ends: list[float] = []

    def start(self) -> str:
        self.starts.append(now := time.monotonic())
        which, ended = f"Run {len(self.starts)} of {self.runs}", len(self.ends)
        if not ended:
            return which
        mean = (sum(self.ends) - sum(self.starts[:ended])) / ended
        work = mean * (self.runs - ended) - sum(min(mean, now - start) for start in self.starts[ended:])
        return f"{which}, about {timedelta(seconds=round(max(mean, work / self.at_once)))} left"

    def end(self) -> None:
        self.ends.append(time.monotonic())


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
