"""The papers' tables and plots, for a study that varies what they show."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from gipl.report.cells import Quantity, difference, group_by, metric, summarise
from gipl.report.entries import Entry
from gipl.report.methods import Methods, alike, is_score, spelled, without
from gipl.report.noise import LEGEND, ranked
from gipl.report.plots import Chart, Level, Line, Panel
from gipl.report.tables import Table, Value

LORA_MODES = {"direct": "direct", "after_finetune": "after"}
BOXES: Quantity = attrgetter("pseudo_boxes")
WEIGHTS: Quantity = attrgetter("trainable_weights")


def _lora_rows(methods: Methods) -> tuple[list[str], list[tuple[tuple[str, ...], list[Entry], list[Entry]]]]:
    """For each setting of all but the mode and rank: its values, its runs without LoRA and its runs with."""
    adapted = [entry for entry in methods.entries if "lora.rank" in entry.settings]
    plain = group_by((entry for entry in methods.entries if "lora.rank" not in entry.settings), methods.context)
    keys = [*methods.context, *without(methods.keys, ["lora", "lora.rank"])]
    shown = [key for key in keys if key in methods.context or len(group_by(adapted, [key])) > 1]
    rows = [
        (values, alike(plain.get(values[: len(methods.context)], ()), row[0], keys), row)
        for values, row in group_by(adapted, shown).items()
    ]
    return shown, rows


def lora_table(methods: Methods, score: str) -> Iterator[Table]:
    keys, groups = _lora_rows(methods)
    columns = list(group_by((entry for _, _, row in groups for entry in row), ["lora", "lora.rank"]))
    rows: list[list[Value]] = []
    for values, baseline, row in groups:
        cells = group_by(row, ["lora", "lora.rank"])
        scores = [summarise(cell, metric(score)) if cell else None for cell in (baseline, *map(cells.get, columns))]
        rows.append([*values, *ranked(scores)])
    if rows:
        header = [*keys, "baseline", *(f"{LORA_MODES[mode]}, rank {rank}" for mode, rank in columns)]
        note = f"The baseline is the same branch without LoRA. Direct LoRA starts from the pretrained model. {LEGEND}"
        yield Table("lora", f"{score} with LoRA", header, rows, note)


def weight_charts(methods: Methods, score: str) -> Iterator[Chart]:
    keys, groups = _lora_rows(methods)
    for _, baseline, row in groups:
        series = {f"LoRA {LORA_MODES[mode]}": cell for (mode,), cell in group_by(row, ["lora"]).items()}
        lines = []
        for label, entries in {**series, "without LoRA": baseline}.items():
            points = [
                (weights, summarise(cell, metric(score)), f"r={rank}" if rank else "")
                for (rank,), cell in group_by(entries, ["lora.rank"]).items()
                if (weights := summarise(cell, WEIGHTS).mean)
            ]
            lines += [Line(label, points)] if points else []
        if sum(len(line.points) for line in lines) > 1:
            title = ", ".join(spelled(row[0].settings, keys))
            yield Chart("weights", title, "trainable weights", [Panel(score, lines, [])])


def _threshold_rows(methods: Methods) -> Iterator[tuple[list[str], list[Entry], list[Entry]]]:
    """For each setting of all but the threshold that has two fixed ones: its words, plain fine-tunes and rounds."""
    rounds = [entry for entry in methods.entries if "threshold" in entry.settings]
    plain = [entry for entry in methods.entries if "lora.rank" not in entry.settings]
    finetunes = group_by((entry for entry in plain if entry.settings["branch"] == "finetune"), methods.context)
    fixed = [entry for entry in rounds if is_score(entry.settings["threshold"])]
    keys = [*methods.context, *without(methods.keys, ["branch", "threshold"])]
    auto = [entry for entry in rounds if entry.settings["threshold"] == "auto"]
    auto_cells = group_by(auto, keys).values()
    for values, row in group_by(fixed, keys).items():
        if len({entry.settings["threshold"] for entry in row}) > 1:
            # `auto` has settings that Algorithm 1 lacks. It is shown if only one variant of it agrees on the rest.
            shared = [key for key in keys if key in row[0].settings or not key.startswith(("threshold.", "warmup."))]
            rivals = [
                cell for cell in auto_cells if spelled(cell[0].settings, shared) == spelled(row[0].settings, shared)
            ]
            beside = rivals[0] if len(rivals) == 1 else []
            yield spelled(row[0].settings, keys), finetunes.get(values[: len(methods.context)], []), [*row, *beside]


def threshold_table(methods: Methods, score: str) -> Iterator[Table]:
    rows: list[list[Value]] = []
    for words, plain, row in _threshold_rows(methods):
        if plain:
            rows.append([", ".join(words), "plain fine-tune", summarise(plain, metric(score)), None, None])
        for (threshold,), cell in group_by(row, ["threshold"]).items():
            scores = summarise(cell, metric(score)), difference(cell, metric(score))
            rows.append([", ".join(words), threshold, *scores, summarise(cell, BOXES, digits=0)])
    if rows:
        header = ["setting", "threshold", score, f"{score} gain", "pseudo boxes"]
        yield Table(
            "thresholds", f"{score} by threshold", header, rows, "The pseudo boxes are those of the last round."
        )


def threshold_charts(methods: Methods, score: str) -> Iterator[Chart]:
    for words, plain, row in _threshold_rows(methods):
        cells = {threshold: cell for (threshold,), cell in group_by(row, ["threshold"]).items()}
        levels = {"threshold=auto": cells.pop("auto", []), "plain fine-tune": plain}
        panels = [
            _threshold_panel(score, metric(score), cells, levels),
            _threshold_panel("pseudo boxes in the last round", BOXES, cells, levels, counts=True),
        ]
        if any(entry.measured for entry in row if entry.settings["threshold"] != "auto"):
            yield Chart("thresholds", ", ".join(words), "threshold.score", panels, [float(value) for value in cells])


def _threshold_panel(
    label: str, quantity: Quantity, cells: dict[str, list[Entry]], levels: dict[str, list[Entry]], counts: bool = False
) -> Panel:
    points = [(float(threshold), summarise(cell, quantity), "") for threshold, cell in cells.items()]
    lines: Sequence[Level] = [Level(name, summarise(cell, quantity)) for name, cell in levels.items()]
    return Panel(label, [Line("fixed threshold", points)], lines, counts)
