"""The score of the cross-domain few-shot challenge that GiPL entered."""

from collections.abc import Iterator, Sequence

from gipl.report.cells import group_by, metric, summarise
from gipl.report.entries import Entry
from gipl.report.methods import Methods, spelled, without
from gipl.report.tables import Table, Value

DATASETS = ("ruod", "carpk", "cardd")
NUMBERED = {f"dataset{number}": name for number, name in enumerate(DATASETS, start=1)}  # as it was in 2026
WEIGHTS = {"1": 2, "5": 1, "10": 1}  # of the mean over the datasets, by shots
NINE = [(dataset, shots) for dataset in DATASETS for shots in WEIGHTS]


def challenge_table(methods: Methods, newest: set[str]) -> Iterator[Table]:
    """A score for each method that has all nine cells or, where each dataset has its own method, one for all."""
    entries = [entry for entry in methods.entries if place_of(entry) in NINE and entry.settings["dataset"] in newest]
    keys = without(methods.context, ["dataset", "shots"])
    candidates = [
        (", ".join([methods.name(group[0]), *spelled(group[0].settings, keys)]), group)
        for group in group_by(entries, [*keys, *methods.keys]).values()
    ]
    rows = [row for name, group in candidates for row in _rows(name, group, methods)]
    asked = [entry for entry in entries if entry.identity.model not in entry.identity.before.values()]
    if rows := rows or _rows("each dataset's own method", asked, methods):
        header = ["method", "dataset", *(f"{shots}-shot AP" for shots in WEIGHTS), "score"]
        note = "Twice the mean AP at 1 shot, plus the means at 5 and at 10. It needs every run of its nine cells."
        yield Table("challenge", "The challenge score", header, rows, note)


def place_of(entry: Entry) -> tuple[str, str]:
    name = entry.identity.dataset.lower()
    return NUMBERED.get(name, name), entry.settings["shots"]


def _rows(name: str, entries: Sequence[Entry], methods: Methods) -> list[list[Value]]:
    cells = group_by(entries, [*methods.context, *methods.keys]).values()
    if sorted(place_of(cell[0]) for cell in cells) != sorted(NINE):
        return []
    scores = {place_of(cell[0]): summarise(cell, metric("AP"), digits=2) for cell in cells}
    whole = [
        WEIGHTS[shots] * cell.mean for (_, shots), cell in scores.items() if cell.mean is not None and not cell.gaps
    ]
    total = sum(whole) / len(DATASETS) if len(whole) == len(NINE) else "incomplete"
    return [
        [name, dataset, *(scores[dataset, shots] for shots in WEIGHTS), total if dataset == DATASETS[0] else None]
        for dataset in DATASETS
    ]
