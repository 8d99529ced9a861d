"""Which differences between cells are larger than the luck of the seeds."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from gipl.report.cells import Summary, is_clear

LEGEND = (
    "The highest mean is marked. A * says that it is clear of the seeds' noise against each other cell, and a ~ marks "
    "the cells that are not clearly behind it, by a paired t-test at 95%."
)


def leads_clearly(first: Summary, second: Summary) -> bool | None:
    """Seeds are paired, since they share a draw of the support set."""
    if first.n == second.n == 1:  # one model that several seeds share is no evidence
        return None
    leads = [first.by_seed[seed] - second.by_seed[seed] for seed in first.by_seed.keys() & second.by_seed.keys()]
    return is_clear(leads) and statistics.fmean(leads) > 0


def ranked(cells: Sequence[Summary | None]) -> list[Summary | None]:
    """The cells, with the best one marked, and those that are not clearly behind it."""
    scored = {at: cell for at, cell in enumerate(cells) if cell and cell.mean is not None}
    if len(scored) < 2:
        return list(cells)
    best = scored.pop(top := max(scored, key=lambda at: scored[at].mean or 0))
    behind = {at: leads_clearly(best, cell) for at, cell in scored.items()}
    marked = {at: replace(scored[at], standing="close", mark="~") for at, clear in behind.items() if clear is False}
    marked[top] = replace(best, standing="best", mark="*" * all(behind.values()))
    return [marked.get(at, cell) for at, cell in enumerate(cells)]
