"""Charts of means with their spread, as PNG for the page and PDF for a paper."""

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

COLOURS = ("#0072b2", "#d55e00", "#555555")  # told apart with any colour vision
MARKERS, DASHES = "osD", ("--", ":")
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


def save_chart(chart: Chart, png: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    title, font = drawable(chart.title)
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings(action="ignore"):
        count = len(chart.panels)
        figure = Figure(figsize=(5.4 * count, 4.2))
        figure.subplots_adjust(left=0.12 / count, right=1 - 0.03 / count, bottom=0.2, top=0.89, wspace=0.2)
        # A dollar sign in a dataset's name is not mathematics.
        figure.suptitle(textwrap.fill(title, 65 * count), font=Path(font), fontsize=11, parse_math=False)
        for axes, panel in zip(figure.subplots(1, count, squeeze=False)[0], chart.panels, strict=True):
            axes.set(xscale="log", xlabel=chart.x_label, ylabel=panel.label)
            _draw(axes, panel)
            if 0 < len(chart.ticks) <= MAX_TICKS:
                axes.set_xticks(chart.ticks, [f"{tick:g}" for tick in chart.ticks])
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="lower center", ncols=3, frameon=False)
        for path in (png, png.with_suffix(".pdf")):
            with atomic_write(path) as draft:
                figure.savefig(draft, dpi=130)


def _draw(axes: "Axes", panel: Panel) -> None:
    from matplotlib.ticker import EngFormatter, NullLocator, StrMethodFormatter

    for line, colour, marker in zip(panel.lines, COLOURS, MARKERS, strict=False):
        points = [(x, y.mean, y.spread or 0, y.gaps, word) for x, y, word in line.points if y.mean is not None]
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
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(EngFormatter() if axes.dataLim.xmin > 1 else StrMethodFormatter("{x:g}"))
    if axes.dataLim.xmin > 1:  # whole decades, so that there are always two ticks to read
        axes.set_xlim(10 ** (len(str(int(axes.dataLim.xmin))) - 1), 10 ** len(str(int(axes.dataLim.xmax))))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
