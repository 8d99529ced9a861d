"""The tables that every study has: its cells, its classes and its runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from gipl.report.cells import Summary, difference, group_by, metric, of_round, summarise, varying
from gipl.report.entries import Entry, Study

SCORES = ("AP50", "AP")

Value = str | float | Summary | None


@dataclass(frozen=True)
class Table:
    name: str  # of its file
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Value]]
    note: str = ""
    context: int = 0  # rows that agree in this many first columns are compared with each other

    def flat(self) -> tuple[list[str], list[list[str | float | None]]]:
        """The header and rows with each summary spread over four columns, for programs to read."""
        split = [any(isinstance(row[at], Summary) for row in self.rows) for at in range(len(self.header))]
        parts = ("mean", "sd", "n", "lacking")
        header = [
            column
            for name, wide in zip(self.header, split, strict=True)
            for column in ([f"{name} {part}" for part in parts] if wide else [name])
        ]
        return header, [[part for pair in zip(row, split, strict=True) for part in _parts(*pair)] for row in self.rows]


def _parts(value: Value, wide: bool) -> list[str | float | None]:
    if isinstance(value, Summary):
        return [value.mean, value.spread, value.n, value.gaps]
    return [value, None, None, None] if wide else [value]


def text(value: Value) -> str:
    if isinstance(value, Summary):
        return value.text()
    return "" if value is None else f"{value:,.2f}" if isinstance(value, float) else str(value)


def cells(study: Study) -> tuple[list[str], dict[tuple[str, ...], list[Entry]]]:
    keys = list(dict.fromkeys(["dataset", *varying([entry.settings for entry in study.entries])]))
    return keys, group_by(study.entries, keys)


def cell_table(study: Study, score: str) -> Table:
    keys, groups = cells(study)
    scores = [*SCORES, *({"VOC07"} & {name for e in study.entries if e.measured for name in e.measured.metrics})]
    header, note = [*keys, *scores], "Mean ± standard deviation over n seeds."
    rows: list[list[Value]] = [
        [*values, *(summarise(cell, metric(name)) for name in scores)] for values, cell in groups.items()
    ]
    if any(entry.baseline for entry in study.entries):
        header.append(f"{score} gain")
        note += " The gain is over the plain fine-tune, paired by seed, and a * says that it is clear of their noise."
        for row, cell in zip(rows, groups.values(), strict=True):
            row.append(difference(cell, metric(score)))
    if any("F1" in entry.measured.metrics for entry in study.entries if entry.measured):
        header += ["F1", "count ratio"]
        note += " F1 and the boxes for each true object are at the model's default threshold."
        for row, cell in zip(rows, groups.values(), strict=True):
            row += [summarise(cell, metric("F1")), summarise(cell, metric("count_ratio"), digits=2)]
    return Table("cells", "Every combination of settings", header, rows, note)


def class_table(study: Study) -> Table:
    keys, groups = cells(study)
    rows = [
        [*values, name, *(summarise(cell, metric(score, name)) for score in SCORES)]
        for values, cell in groups.items()
        for name in next((entry.measured.metrics["per_class"] for entry in cell if entry.measured), ())
    ]
    return Table("classes", "By class", [*keys, "class", *SCORES], rows)


def round_table(study: Study) -> Table:
    """For the cells whose support images have boxes that their draw left out."""
    keys, groups = cells(study)
    names = ("pseudo_boxes", "precision", "recall")
    rows: list[list[Value]] = []
    for values, cell in groups.items():
        rounds = next((entry.measured.rounds for entry in cell if entry.measured), ())
        for index in range(len(rounds)):
            boxes, *shares = (summarise(cell, of_round(index, name), digits=0) for name in names)
            rows += [[*values, index + 1, boxes, *shares]] if shares[-1].n else []
    note = "Against the boxes that the draw left out of the support images, at an IoU of 0.5. No run trains on those."
    return Table("rounds", "Pseudo boxes by round", [*keys, "round", "boxes", "precision", "recall"], rows, note)


def run_table(study: Study) -> Table:
    keys, groups = cells(study)
    rows = [
        [
            *values,
            entry.seed,
            entry.status.state,
            *(entry.measured.metrics[name] if entry.measured else None for name in SCORES),
            entry.folder.name,
        ]
        for values, cell in groups.items()
        for entry in sorted(cell, key=lambda entry: entry.seed)
    ]
    return Table("runs", "Every run", [*keys, "seed", "state", *SCORES, "folder"], rows)
