"""The loss curves of a run's stages, as one table and one plot."""

import csv
from pathlib import Path

import numpy as np

from gipl.files import whole
from gipl.runs.plan import Plan

SMOOTHING = 20  # steps


def write_curves(plan: Plan) -> None:
    rows: list[dict[str, str]] = []
    for stage in plan.chain:
        with (stage.folder_in(plan.store) / "metrics.csv").open(newline="") as file:
            for logged in csv.DictReader(file):
                round_ = str(int(logged["epoch"]) + 1) if stage.rounds else ""
                values = {name: value for name, value in logged.items() if name not in ("epoch", "step")}
                rows.append({"step": str(len(rows) + 1), "stage": stage.name, "round": round_, **values})
    if not rows:
        return
    with whole(plan.folder / "curves.csv") as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    _plot(rows, plan.folder / "curves.png")


def _plot(rows: list[dict[str, str]], path: Path) -> None:
    from matplotlib.figure import Figure

    phases: dict[str, list[tuple[int, float]]] = {}
    for row in rows:
        name = f"round {row['round']}" if row["round"] else row["stage"]
        phases.setdefault(name, []).append((int(row["step"]), float(row["loss"])))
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
