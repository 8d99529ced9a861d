"""The page of a study."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gipl.pages.render import embedded, render
from gipl.pages.run_page import Pictures, captioned, previews
from gipl.report.cells import Summary
from gipl.report.entries import Entry, Study
from gipl.report.methods import spelled
from gipl.report.plots import Chart
from gipl.report.tables import Table, cells, text
from gipl.store.result import PAGE, read_analysis
from gipl.store.run_folder import LOG
from gipl.tracking.overview import tally
from gipl.tracking.summary import BASELINES

PICTURE_BYTES = 20_000_000  # a browser still opens such a page at once


def _pictures(study: Study) -> tuple[dict[Path, Pictures], int]:
    """Each run's pictures, and how many runs lost some for want of room.

    The outcomes of all runs come first, and then the pictures of their training, each from the lowest seed up.
    """
    seeds = {entry.folder: entry.seed for entry in study.entries if entry.folder in study.results}
    offered = {folder: previews(folder, study.results[folder]) for folder in sorted(seeds, key=seeds.__getitem__)}
    shown: dict[Path, Pictures] = {folder: {} for folder in offered}
    room, short = PICTURE_BYTES, set()
    for part in (0, 1):
        for folder, own in offered.items():
            room -= sum(path.stat().st_size for path in own[part])
            if room < 0:
                short.add(folder)
            else:
                shown[folder] |= own[part]
    return shown, len(short)


def write_page(
    study: Study,
    tables: Sequence[Table],
    charts: Mapping[Path, Chart],
    findings: Sequence[str],
    notes: Sequence[str],
    path: Path,
) -> None:
    keys, groups = cells(study)
    cell_runs = [sorted(cell, key=lambda entry: entry.seed) for cell in groups.values()]
    runs: dict[Path, Entry] = {}
    for entry in (entry for cell in cell_runs for entry in cell):
        runs.setdefault(entry.folder, entry)
    pictures, short = _pictures(study)
    render(
        "report/page.html",
        path,
        study=study,
        name=study.output.resolve().name,
        tally=tally(entry.status for entry in runs.values()),
        findings=findings,
        notes=notes,
        tables=tables,
        cell_runs=cell_runs,
        charts=[(chart, embedded(png)) for png, chart in charts.items()],
        keys=keys,
        runs=runs,
        numbers={folder: number for number, folder in enumerate(runs)},
        pictures=lambda folder: captioned(pictures[folder]),
        short=short,
        baselines=BASELINES,
        read_analysis=read_analysis,
        has_page=lambda folder: (folder / PAGE).is_file(),
        is_summary=lambda value: isinstance(value, Summary),
        text=text,
        spelled=spelled,
        page=PAGE,
        log=LOG,
    )
