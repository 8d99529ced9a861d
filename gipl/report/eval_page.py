"""The page of `gipl eval`: one HTML file that needs no other file, no script and no network."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from gipl.evaluation.coco_scores import SIZES
from gipl.evaluation.mistakes import KINDS
from gipl.report.page import embedded, render

MOST_CURVES = 10
MOST_CONFUSED = 30  # classes in the matrix
RATES = {"precision": "#0072b2", "recall": "#d55e00", "F1": "#1c2128"}


def write_eval_page(path: Path, scored: Mapping[str, Any], worst: Path | None) -> None:
    """`scored` is what `eval.json` holds. Names are left out of the charts, since a browser has the fonts for them."""
    analysis, classes = scored["analysis"], scored["classes"]["model"]
    curves = analysis["precision_by_recall"]
    weakest = sorted(curves, key=lambda name: sum(curves[name]))[:MOST_CURVES]
    colours = {name: to_hex(colormaps["tab10"](at)) for at, name in enumerate(weakest)}
    by_recall = {colour: curves[name] for name, colour in colours.items()}
    by_threshold = {colour: analysis["by_threshold"][name] for name, colour in RATES.items()}
    table = np.array(analysis["confusion"])
    mistakes = table.sum(axis=0) + table.sum(axis=1) - 2 * table.diagonal()
    used = [label for label in np.argsort(-mistakes[:-1], kind="stable") if table[label].any() or mistakes[label]]
    shown = [*sorted(used[:MOST_CONFUSED]), len(classes)]
    render(
        "eval_page.html",
        path,
        **scored,
        kinds=KINDS,
        sizes=SIZES,
        worst=worst and embedded(worst),
        curve_colours=colours,
        rate_colours=RATES,
        by_recall=_chart(np.linspace(0, 100, 101), by_recall, "Recall, %", "Precision, %"),
        by_threshold=_chart(np.linspace(0, 1, 101), by_threshold, "Score threshold", "%", scored["min_score"]),
        confused=[classes[label] for label in shown[:-1]],
        confusion=table[np.ix_(shown, shown)].tolist(),
        is_cut=len(used) > MOST_CONFUSED,
    )


def _chart(
    across: np.ndarray, lines: Mapping[str, Sequence[float]], x_label: str, y_label: str, mark: float | None = None
) -> str:
    figure = Figure(figsize=(4.8, 3.6), layout="constrained")
    axes = figure.subplots()
    for colour, values in lines.items():
        axes.plot(across, values, color=colour)
    if mark is not None:
        axes.axvline(mark, color="#59636e", linestyle="--", linewidth=1)
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, across[-1]), ylim=(0, 102))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
