"""The loss curves of a run's stages, as one table and one plot."""

import csv
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gipl.files import read_json, whole
from gipl.runs.plan import Plan

SMOOTHING = 20  # steps
CURVE = "curve.json"  # in a stage's folder

Point = dict[str, float]  # one step's loss, its terms and the rate
Watcher = Callable[[Sequence[Point]], None]  # is told a stage's points, in order


def write_curves(plan: Plan) -> None:
    rows: list[dict[str, Any]] = []
    for stage in plan.chain:
        for index, point in enumerate(read_json(stage.folder_in(plan.store) / CURVE)):
            round_ = index // stage.recipe.steps + 1 if stage.labellings else ""
            rows.append({"step": len(rows) + 1, "stage": stage.name, "round": round_, **point})
    if not rows:
        return
    with whole(plan.folder / "curves.csv") as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    _plot(rows, plan.folder / "curves.png")


def read_curves(folder: Path) -> Iterator[Point]:
    """The points in a finished run's folder."""
    if (folder / "curves.csv").is_file():
        with (folder / "curves.csv").open(newline="") as file:
            for row in csv.DictReader(file):
                yield {name: float(value) for name, value in row.items() if name not in ("step", "stage", "round")}


def _plot(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    phases: dict[str, list[tuple[int, float]]] = {}
    for row in rows:
        name = f"{'round' if row['stage'] == 'rounds' else row['stage']} {row['round']}".strip()
        phases.setdefault(name, []).append((row["step"], row["loss"]))
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, points in phases.items():
        steps, losses = zip(*points, strict=True)
        means = [np.mean(losses[max(0, end - SMOOTHING) : end]) for end in range(1, len(losses) + 1)]
        (line,) = axes.plot(steps, means, label=name)
        axes.plot(steps, losses, color=line.get_color(), alpha=0.2, linewidth=0.8)
    axes.set(xlabel="step", ylabel=f"loss, and its mean over {SMOOTHING} steps", yscale="log")
    axes.legend()
    with whole(path) as draft:
        figure.savefig(draft, dpi=120)
