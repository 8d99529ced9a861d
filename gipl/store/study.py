"""A study is all that was asked for in one `output_dir`. Each command leaves its list of runs in `sweeps/`.

The lists let a report show a run that never started, and a shared run under each of the settings that asked for it.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from gipl.config.fields import Frozen
from gipl.errors import UserError, listing
from gipl.files import digest, read_json, remove_drafts, write_json
from gipl.hub.card import RESULT
from gipl.store.result import Identity, read_result
from gipl.store.status import STATUS


class Request(Frozen):
    folder: str  # its name
    config: dict[str, Any]
    identity: Identity


class SweepRecord(Frozen):
    format_version: Literal[1] = 1
    command: str
    time: float
    runs: tuple[Request, ...]


def write_sweep(output: Path, runs: Sequence[Request], command: str) -> None:
    sweep = SweepRecord(command=command, time=time.time(), runs=tuple(runs)).model_dump(mode="json")
    write_json(path := output / "sweeps" / f"{digest(sweep['runs'])}.json", sweep)
    remove_drafts(path)


def read_requests(output: Path) -> list[Request]:
    """Every run that was asked for or lies in `output`, the latest request last."""
    if not output.is_dir():
        raise UserError(f"{output} is not a folder. Give the output_dir of your runs.")
    folders = {path.parent.name for name in (STATUS, RESULT) for path in output.glob(f"*/{name}")}
    sweeps = sorted((_read_sweep(path) for path in output.glob("sweeps/[!.]*.json")), key=lambda sweep: sweep.time)
    # A command whose run folders have all been deleted is left out.
    requests = [run for sweep in sweeps if any(run.folder in folders for run in sweep.runs) for run in sweep.runs]
    copied = []
    for name in sorted(folders - {run.folder for run in requests}):
        if (output / name / RESULT).is_file():
            result = read_result(output / name)
            copied.append(Request(folder=name, config=result["config"], identity=result["identity"]))
    if not copied and not requests:
        near = [output.parent] if (output / STATUS).is_file() else sorted(p.parent for p in output.glob("*/sweeps"))
        raise UserError(
            f"{output} holds no runs. Give the output_dir of your runs{':' if near else '.'}{listing(near)}"
        )
    return [*copied, *requests]


def _read_sweep(path: Path) -> SweepRecord:
    try:
        sweep = SweepRecord.model_validate(read_json(path))
    except (UserError, ValidationError) as error:
        raise UserError(
            f"{path} is damaged, or from a newer gipl. Upgrade gipl, or delete the file: no result depends on it."
        ) from error
    if any(Path(run.folder).name != run.folder or run.folder == ".." for run in sweep.runs):
        raise UserError(f"{path} names a run outside its study. Delete the file: no result depends on it.")
    return sweep
