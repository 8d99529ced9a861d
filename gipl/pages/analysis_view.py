"""An error analysis as a page shows it: its two charts, and the part of its confusion matrix that fits."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from gipl.evaluation.coco_scores import SIZES

MOST_CURVES = 10
MOST_CONFUSED = 30  # classes in the matrix
RATES = {"precision": "#0072b2", "recall": "#d55e00", "F1": "#1c2128"}


def analysis_view(analysis: Mapping[str, Any], classes: Sequence[str], min_score: float) -> dict[str, Any]:
    """Names are left out of the charts, since a browser has the fonts for them."""
    curves = analysis["precision_by_recall"]
    weakest = sorted(curves, key=lambda name: sum(curves[name]))[:MOST_CURVES]
    colours = {name: to_hex(colormaps["tab10"](at)) for at, name in enumerate(weakest)}
    by_recall = {colour: curves[name] for name, colour in colours.items()}
    by_threshold = {colour: analysis["by_threshold"][name] for name, colour in RATES.items()}
    table = np.array(analysis["confusion"])
    mistakes = table.sum(axis=0) + table.sum(axis=1) - 2 * table.diagonal()
    used = [label for label in np.argsort(-mistakes[:-1], kind="stable") if table[label].any() or mistakes[label]]
    shown = [*sorted(used[:MOST_CONFUSED]), len(table) - 1]
    return {
        "sizes": SIZES,
        "curve_colours": colours,
        "rate_colours": RATES,
        "by_recall": _chart(np.linspace(0, 100, 101), by_recall, "Recall, %", "Precision, %"),
        "by_threshold": _chart(np.linspace(0, 1, 101), by_threshold, "Score threshold", "%", min_score),
        "confused": [classes[label] for label in shown[:-1]],
        "confusion": table[np.ix_(shown, shown)].tolist(),
        "is_cut": len(used) > MOST_CONFUSED,
    }


def _chart(
    across: np.ndarray, lines: Mapping[str, Sequence[float]], x_label: str, y_label: str, mark: float | None = None
) -> str:
    figure = Figure(figsize=(4.8, 3.3))
    axes = figure.add_axes((0.125, 0.15, 0.84, 0.83))
    for colour, values in lines.items():
        axes.plot(across, values, color=colour)
    if mark is not None:
        axes.axvline(mark, color="#59636e", linestyle="--", linewidth=1)
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, across[-1]), ylim=(0, 102))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    with warnings.catch_warnings(action="ignore"), rc_context({"svg.hashsalt": "gipl"}):  # the same bytes each time
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
