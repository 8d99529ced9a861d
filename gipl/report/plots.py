"""Charts of means with their spread, as PNG for the page and PDF for a paper."""

import math
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gipl.data.fonts import drawable
from gipl.files import atomic_write
from gipl.report.cells import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which are told apart with any colour vision, and three more that lean on their markers.
COLOURS = ("#0072b2", "#d55e00", "#555555", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#7a4fbf", "#8c6d31")
MARKERS, DASHES = "osD^vPX<>*", ("--", ":")
MAX_LINES = len(COLOURS)
MAX_TICKS = 9


@dataclass(frozen=True)
class Line:
    label: str
    points: Sequence[tuple[float, Summary, str]]  # x, y, and a word to put beside it


@dataclass(frozen=True)
class Level:
    label: str
    value: Summary


@dataclass(frozen=True)
class Panel:
    label: str
    lines: Sequence[Line]
    levels: Sequence[Level]
    counts: bool = False  # from 0 to thousands


@dataclass(frozen=True)
class Chart:
    kind: str
    title: str
    x_label: str
    panels: Sequence[Panel]
    ticks: Sequence[float] = ()
    steps: Sequence[str] = ()  # with these, x is 0, 1, 2, ... under these names, and not on a logarithmic scale


def save_chart(chart: Chart, png: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    title, font = drawable(chart.title)
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings(action="ignore"):
        count, labels = len(chart.panels), [line.label for line in chart.panels[0].lines]
        columns = max(1, min(3, 80 // (8 + max(map(len, labels), default=0)))) if chart.steps else 3
        below = 0.62 + 0.21 * (math.ceil(len(labels) / columns) if chart.steps else 1)  # inches, for the legend
        height = 3.4 + below
        figure = Figure(figsize=(5.4 * count, height))
        edges = {"left": 0.12 / count, "right": 1 - 0.03 / count, "bottom": below / height, "top": 1 - 0.46 / height}
        figure.subplots_adjust(**edges, wspace=0.2)
        # A dollar sign in a dataset's name is not mathematics.
        figure.suptitle(textwrap.fill(title, 65 * count), font=Path(font), fontsize=11, parse_math=False)
        for axes, panel in zip(figure.subplots(1, count, squeeze=False)[0], chart.panels, strict=True):
            axes.set(xscale="linear" if chart.steps else "log", xlabel=chart.x_label, ylabel=panel.label)
            _draw(axes, panel, apart=0.025 if chart.steps else 0)
            _label_x(axes, chart)
        handles, labels = figure.axes[0].get_legend_handles_labels()
        legend = figure.legend(handles, labels, loc="lower center", ncols=columns, frameon=False, fontsize=9)
        for entry in legend.get_texts():
            words, font = drawable(entry.get_text())
            entry.set(text=words, font=Path(font), fontsize=9, parse_math=False)
        for path in (png, png.with_suffix(".pdf")):
            with atomic_write(path) as draft:
                figure.savefig(draft, dpi=130)


def _draw(axes: "Axes", panel: Panel, apart: float) -> None:
    """Each line stands `apart` from the last, so that their bars do not hide each other."""
    from matplotlib.ticker import StrMethodFormatter

    for at, (line, colour, marker) in enumerate(zip(panel.lines, COLOURS, MARKERS, strict=False)):
        shift = apart * (at - (len(panel.lines) - 1) / 2)
        points = [(x + shift, y.mean, y.spread or 0, y.gaps, word) for x, y, word in line.points if y.mean is not None]
        if points:
            xs, means, spreads, _, _ = zip(*points, strict=True)
            axes.errorbar(xs, means, spreads, color=colour, marker=marker, capsize=3, label=line.label)
        for x, mean, _, gaps, word in points:
            beside = "; ".join(filter(None, [word, gaps]))
            axes.annotate(beside, (x, mean), xytext=(4, 5), textcoords="offset points", fontsize=8, color=colour)
        for x, y, _ in line.points:
            if y.mean is None:  # a point with no finished run must not just vanish from the line
                axes.axvline(x, color=colour, alpha=0.3, linewidth=1)
                axes.text(x, 0.02, y.gaps, transform=axes.get_xaxis_transform(), rotation=90, fontsize=8, color=colour)
    for level, colour, dashes in zip(panel.levels, COLOURS[1:], DASHES, strict=False):
        if (height := level.value.mean) is not None:
            label = level.label + (f" ({level.value.gaps})" if level.value.gaps else "")
            axes.axhline(height, color=colour, linestyle=dashes, label=label)
            spread = level.value.spread or 0
            axes.axhspan(height - spread, height + spread, color=colour, alpha=0.12, linewidth=0)
    if panel.counts:
        axes.set_yscale("symlog", linthresh=1, linscale=0.5)
        axes.set_ylim(-0.2, 2 * max(1, axes.dataLim.ymax))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _label_x(axes: "Axes", chart: Chart) -> None:
    from matplotlib.ticker import EngFormatter, NullLocator, StrMethodFormatter

    if chart.steps:
        axes.set_xticks(range(len(chart.steps)), chart.steps)
        return
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(EngFormatter() if axes.dataLim.xmin > 1 else StrMethodFormatter("{x:g}"))
    if axes.dataLim.xmin > 1:  # whole decades, so that there are always two ticks to read
        axes.set_xlim(10 ** (len(str(int(axes.dataLim.xmin))) - 1), 10 ** len(str(int(axes.dataLim.xmax))))
    if 0 < len(chart.ticks) <= MAX_TICKS:
        axes.set_xticks(chart.ticks, [f"{tick:g}" for tick in chart.ticks])
