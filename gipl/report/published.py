"""The papers' figures, beside the runs that have the same dataset, detector, shots and method."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from gipl.files import read_yaml
from gipl.report.cells import group_by, metric, summarise
from gipl.report.challenge import place_of
from gipl.report.entries import Entry
from gipl.report.methods import Methods
from gipl.report.tables import SCORES, Table, Value

PAPERS_GENERATOR = "qwen"


@cache
def _papers() -> Any:
    return read_yaml(Path(__file__).with_suffix(".yaml"))


def _counterparts(entry: Entry) -> Iterator[tuple[str, str, str]]:
    """Each published score for such a run, as it was printed, with its source and why the two may differ."""
    settings, (dataset, shots) = {"lora.rank": "0", **entry.settings}, place_of(entry)
    for paper in () if "refine" in settings else _papers():  # no paper has a second stage
        for method in paper["methods"]:
            score = method["scores"].get(dataset, {}).get(shots)
            if score and {**paper["settings"], **method["settings"]}.items() <= settings.items():
                yield score, paper["source"], paper["caveat"]


def published_table(methods: Methods) -> Iterator[Table]:
    context, caveats = list(dict.fromkeys([*methods.context, "shots"])), []
    rows: list[list[Value]] = []
    for values, cell in group_by(methods.entries, [*context, *methods.keys]).items():
        for score, source, caveat in _counterparts(cell[0]):
            own = [summarise(cell, metric(name)) for name in SCORES]
            if cell[0].settings.get("generator", PAPERS_GENERATOR) != PAPERS_GENERATOR:
                source += f", with {PAPERS_GENERATOR}. Yours is not the paper's generator"
            rows.append([*values[: len(context)], methods.name(cell[0]), *own, score, source])
            caveats.append(caveat)
    if rows:
        header = [*context, "method", *(f"your {name}" for name in SCORES), "published AP50", "published in"]
        note = " ".join(["The published figures are quoted, and were not measured here.", *dict.fromkeys(caveats)])
        yield Table("published", "Beside the published figures", header, rows, note)
