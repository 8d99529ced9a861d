"""From the results in an output folder to the files of its report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gipl.errors import UserError
from gipl.hub.card import RESULT
from gipl.pages.run_page import write_run_page
from gipl.report import views
from gipl.report.cells import group_by
from gipl.report.challenge import challenge_table
from gipl.report.entries import Study, read_study
from gipl.report.headline import Headline
from gipl.report.label_gap import label_gap_tables
from gipl.report.latex import write_latex
from gipl.report.methods import Methods, spelled
from gipl.report.page import write_page
from gipl.report.plots import Chart, save_chart
from gipl.report.published import published_table
from gipl.report.tables import cell_table, class_table, round_table, run_table, text
from gipl.spreadsheet import write_csv
from gipl.store.result import PAGE, read_result
from gipl.terminal import command, counted, say, show_table, waiting

MAX_CHARTS = 9  # of each kind; the tables hold every figure
OPTIONAL = [
    f"{name}.csv" for name in ("methods", "lora", "thresholds", "label_gap", "recovered", "challenge", "published")
]
OPTIONAL_CHARTS = [f"{kind}-[0-9].{ending}" for kind in ("shots", "thresholds", "weights") for ending in ("png", "pdf")]


@waiting("Making the report")
def report(output: Path, metric: str, wandb: bool) -> None:
    if (output / RESULT).is_file():
        _report_one(output, metric != "AP50" or wandb)
        return
    study, folder = read_study(output), output / "report"
    methods = Methods(study)
    branches, scored = group_by(methods.entries, ["branch"]), [e.measured for e in study.entries if e.measured]
    if scored and not any(metric in model.metrics for model in scored):
        raise UserError(f"No run in {output} has a {metric} score: only those on DOTA do. Drop --metric.")
    special = [*views.lora_table(methods, metric), *views.threshold_table(methods, metric)]
    repeats = len(special) == 1 and "shots" not in methods.context and ("zero_shot",) not in branches
    gaps = list(label_gap_tables(methods, metric))
    headline = Headline(methods, metric)
    by_method, findings = () if repeats or gaps else headline.table(), headline.findings()
    papers = [*challenge_table(methods, study.newest), *special, *gaps, *published_table(methods)]
    shown = [*by_method, *papers, cell_table(study, metric)]
    details = [round_table(study), class_table(study)]
    tables = [*shown, *(table for table in details if table.rows)]
    possible = [*headline.charts(), *views.threshold_charts(methods, metric), *views.weight_charts(methods, metric)]
    charts = dict(_named(possible, folder))
    notes = list(_notes(study, len(possible) - len(charts)))

    for stale in (path for pattern in (*OPTIONAL, *OPTIONAL_CHARTS) for path in folder.glob(pattern)):
        stale.unlink(missing_ok=True)
    for png, chart in charts.items():
        save_chart(chart, png)
    for table in (*shown, *details, runs := run_table(study)):
        write_csv(folder / f"{table.name}.csv", *table.flat())
    write_latex(tables, folder / "report.tex")
    write_page(study, tables, charts, findings, notes, folder / "report.html")

    for table in shown:
        show_table(table.title, table.header, [[text(value) for value in row] for row in table.rows], left=True)
        if table.note:
            say(table.note, "dim")
    for finding in findings:
        say(finding, "bold")
    for note in ("", *notes):
        say(note, "yellow")
    say(f"Page: {folder / 'report.html'}\nCSV, LaTeX{' and plots' if charts else ''}: {folder}")
    if wandb:
        from gipl.report.dashboard import send_summary

        send_summary(study, [*tables, runs], charts)


def _report_one(run: Path, has_flags: bool) -> None:
    if has_flags:
        raise UserError(f"--metric and --wandb are for a study, and {run} is one run. Give its output_dir instead.")
    write_run_page(run, read_result(run))
    say(f"Page: {run / PAGE}")


def _named(charts: Sequence[Chart], folder: Path) -> Iterator[tuple[Path, Chart]]:
    counts: Counter[str] = Counter()
    for chart in charts:
        counts[chart.kind] += 1
        if counts[chart.kind] <= MAX_CHARTS:
            yield folder / f"{chart.kind}-{counts[chart.kind]}.png", chart


def _notes(study: Study, undrawn: int) -> Iterator[str]:
    for label, test in {entry.settings["dataset"]: entry.identity for entry in study.entries}.items():
        images = counted(test.scored_images, f"{test.scored_split} image")
        yield f"{label}: {images}, at up to {test.max_detections} detections."
    fixed = [key for key in ("detector", "shot", "shots", "branch") if len(group_by(study.entries, [key])) == 1]
    if fixed:
        yield f"All runs have {', '.join(spelled(study.entries[0].settings, fixed))}."
    if any(request.config["dataset"]["format"] == "demo" for request in study.requests):
        yield "The demo's data is synthetic. Its scores say nothing about real images."
    if unfinished := len({entry.folder for entry in study.entries} - set(study.results)):
        yield f"No result yet for {counted(unfinished, 'run')}. See why: {command('gipl', 'status', study.output)}"
    if undrawn:
        yield f"Not drawn, past {MAX_CHARTS} of a kind: {counted(undrawn, 'plot')}. The tables hold their scores."
