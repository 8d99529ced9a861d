"""`gipl status`: where each run of a study stands."""

from pathlib import Path

from gipl.store.status import statuses
from gipl.store.study import read_requests
from gipl.terminal import counted, say
from gipl.tracking.overview import STYLES, describe, tally


def status(output: Path) -> None:
    found = statuses(dict.fromkeys(output / request.folder for request in read_requests(output)))
    for state, style in STYLES.items():  # the failures last, where they stay in sight
        for folder, own in found.items():
            if own.state == state:
                say(f"{state:<8}  {describe(folder, own)}", style)
    say(f"\n{counted(len(found), 'run')}: {tally(found.values())}", "bold")
