"""The report as one HTML file that needs no other file, no script and no network."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gipl.evaluation.mistakes import KINDS
from gipl.files import atomic_write
from gipl.report.cells import Summary
from gipl.report.entries import Entry, Study
from gipl.report.methods import spelled
from gipl.report.plots import Chart
from gipl.report.tables import Table, cells, text
from gipl.store.result import read_analysis
from gipl.store.run_folder import LOG, PREVIEWS
from gipl.tracking.overview import tally
from gipl.tracking.summary import BASELINES

PICTURE_BYTES = 50_000_000  # a browser still opens such a page at once
CAPTIONS = {
    "curves": "Loss",
    "support": "The given boxes",
    "generated": "Generated images",
    "predictions": "Predictions",
    "errors": "The images with the most mistakes",
}


def embedded(path: Path) -> str:
    return f"data:image/{path.suffix[1:]};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _pictures(study: Study) -> tuple[dict[Path, list[tuple[str, str]]], int]:
    """Each run's pictures with their captions, and how many runs lost some for want of room.

    The curves of all runs come first, and then the other pictures, from the lowest seed up.
    """
    seeds = {entry.folder: entry.seed for entry in study.entries if entry.folder in study.results}
    names = {
        folder: [
            "curves",
            "support",
            "generated",
            *(f"round_{r['round']}" for r in study.results[folder]["rounds"]),
            "predictions",
            "errors",
        ]
        for folder in sorted(seeds, key=seeds.__getitem__)
    }
    pictures: dict[Path, list[tuple[str, str]]] = {folder: [] for folder in names}
    room, short = PICTURE_BYTES, set()
    for part in (slice(1), slice(1, None)):
        for folder, wanted in names.items():
            paths = [path for name in wanted[part] if (path := folder / PREVIEWS / f"{name}.webp").is_file()]
            room -= sum(path.stat().st_size for path in paths)
            if room < 0:
                short.add(folder)
                continue
            for path in paths:
                caption = CAPTIONS.get(path.stem) or f"Labels of {path.stem.replace('_', ' ')}"
                pictures[folder].append((caption, embedded(path)))
    return pictures, len(short)


def write_page(
    study: Study, tables: Sequence[Table], charts: Mapping[Path, Chart], notes: Sequence[str], path: Path
) -> None:
    keys, groups = cells(study)
    runs: dict[Path, Entry] = {}
    for cell in groups.values():
        for entry in sorted(cell, key=lambda entry: entry.seed):
            runs.setdefault(entry.folder, entry)
    pictures, short = _pictures(study)
    render(
        "page.html",
        path,
        study=study,
        name=study.output.resolve().name,
        tally=tally(entry.status for entry in runs.values()),
        notes=notes,
        tables=tables,
        cell_runs=[sorted(cell, key=lambda entry: entry.seed) for cell in groups.values()],
        charts=[(chart, embedded(png)) for png, chart in charts.items()],
        keys=keys,
        runs=runs,
        numbers={folder: number for number, folder in enumerate(runs)},
        pictures=pictures,
        short=short,
        baselines=BASELINES,
        analyses={folder: read_analysis(folder) for folder in runs},
        kinds=KINDS,
        log=LOG,
    )


def render(template: str, path: Path, /, **values: Any) -> None:
    environment = Environment(loader=PackageLoader("gipl.report", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters.update(text=text, spelled=spelled)
    environment.tests["summary"] = lambda value: isinstance(value, Summary)
    with atomic_write(path) as draft:
        environment.get_template(template).stream(values).dump(str(draft), "utf-8", errors="backslashreplace")
