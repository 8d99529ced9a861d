"""`gipl status`: where each run of a study stands."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from gipl.runs.folder import LOG
from gipl.runs.status import Status, statuses
from gipl.runs.study import read_requests
from gipl.terminal import counted, say

JOBS = "slurm"  # the folder for job scripts and their output
STYLES = {
    "finished": "green",
    "running": "cyan",
    "queued": None,
    "missing": "yellow",
    "incomplete": "yellow",
    "failed": "red",
}


def show_status(output: Path) -> None:
    found = statuses(dict.fromkeys(output / request.folder for request in read_requests(output)))
    for state, style in STYLES.items():  # the failures last, where they stay in sight
        for folder, status in found.items():
            if status.state == state:
                say(f"{state:<8}  {describe(folder, status)}", style)
    say(f"\n{counted(len(found), 'run')}: {tally(found.values())}", "bold")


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
