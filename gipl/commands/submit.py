"""`gipl submit`: the challenge's nine files, from finished runs on its unlabelled test images."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from gipl.errors import UserError, listing
from gipl.files import atomic_write, read_json
from gipl.report.cells import varying
from gipl.report.challenge import DATASETS, NINE, place_of
from gipl.report.entries import Entry, read_study
from gipl.terminal import command, say


def submit(output: Path, out: Path, only: Sequence[str]) -> None:
    """`only` has KEY=VALUE words. A run must have one of the values that are given for each key."""
    study, wanted = read_study(output), defaultdict(set)
    for word in only:
        key, equals, value = word.partition("=")
        if not equals or key not in _facts(study.entries[0]):
            raise UserError(
                f"--only {word} names no setting. Write KEY=VALUE, as in seed=0, branch=pseudo or run=NAME."
            )
        wanted[key].add(Path(value).name if key == "run" else value)

    candidates: dict[tuple[str, str], dict[str, Entry]] = {place: {} for place in NINE}
    reasons = dict.fromkeys(NINE, "no run was asked for")
    for entry in study.entries:
        if (place := place_of(entry)) not in candidates:
            continue
        if entry.identity.scored_split != "test" or entry.measured:
            reasons[place] = "its runs did not predict on a test split without labels"
        elif any(_facts(entry).get(key) not in values for key, values in wanted.items()):
            reasons[place] = "--only leaves out its runs"
        elif not (entry.status.has_result and (entry.folder / "predictions.json").is_file()):
            reasons[place] = f"its run is {entry.status.state}"
        else:
            candidates[place][entry.identity.model] = entry  # one model in two folders is one candidate
    if several := {place: list(runs.values()) for place, runs in candidates.items() if len(runs) > 1}:
        raise UserError(_choices(several))

    for entry in (entry for runs in candidates.values() for entry in runs.values()):
        read_json(entry.folder / "predictions.json")  # it refuses a damaged one
    for place, runs in candidates.items():
        for entry in runs.values():
            with atomic_write(out / _file(place)) as draft:
                shutil.copyfile(entry.folder / "predictions.json", draft)
            say(f"{out / _file(place)}  from {entry.folder.name}")
    if lacking := [f"{_file(place)} ({place[0]}): {reasons[place]}" for place in NINE if not candidates[place]]:
        raise UserError(
            f"{len(lacking)} of the nine files have no run in {output}. Train with dataset={', '.join(DATASETS)} "
            f"and shot=file, at 1, 5 and 10 shots:{listing(lacking)}"
        )


def _file(place: tuple[str, str]) -> str:
    return f"dataset{DATASETS.index(place[0]) + 1}_{place[1]}shot.json"


def _facts(entry: Entry) -> dict[str, str]:
    return {
        **entry.settings,
        "threshold.score": entry.settings["threshold"],
        "seed": str(entry.seed),
        "run": entry.folder.name,
    }


def _choices(several: dict[tuple[str, str], list[Entry]]) -> str:
    lines = []
    for place, runs in several.items():
        keys = [key for key in varying([_facts(run) for run in runs]) if key not in ("run", "threshold.score")]
        lines += [
            f"{_file(place)}: {command(*(f'{key}={_facts(run)[key]}' for key in (*keys, 'run')))}" for run in runs
        ]
    return f"Several runs could fill a file, so none was written. Choose with --only KEY=VALUE ...:{listing(lines, 60)}"
