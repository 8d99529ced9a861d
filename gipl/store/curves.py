"""The loss curves of a run's stages, as one table and one plot."""

import csv
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gipl.files import atomic_write

SMOOTHING = 20  # steps
CURVE = "curve.json"  # in a stage's folder

Point = dict[str, float]  # one step's loss, its terms and the rate
Watcher = Callable[[Sequence[Point]], None]  # is called with a stage's new points, in order


def unwatched(points: Sequence[Point]) -> None:
    """The watcher of a stage whose curve nobody follows."""


def write_curves(folder: Path, rows: list[dict[str, Any]]) -> None:
    with atomic_write(folder / "curves.csv") as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    _plot(rows, folder / "curves.png")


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
    with atomic_write(path) as draft:
        figure.savefig(draft, dpi=120)
