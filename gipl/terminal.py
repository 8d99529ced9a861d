"""What the user sees: lines, tables and progress, all mirrored in the run's log."""

import logging
import re
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from typing import TypeVar

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Table

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 15
SECONDS_BETWEEN_NOTES = 2
# Without markup, brackets and colons in class names and paths stay text.
console = Console(markup=False, emoji=False, highlight=False, force_jupyter=False)
# These two are outside the logging hierarchy, so the caller's own handlers do not repeat what the terminal shows.
log = logging.Logger("gipl", logging.INFO)
progress_log = logging.Logger("gipl.progress", logging.INFO)  # what a run is doing just now, for its status
for _logger in (log, progress_log):
    _logger.addHandler(logging.NullHandler())
_is_quiet = ContextVar("is_quiet", default=False)


def _escaped(text: str) -> str:
    """A name from a label file must not move the cursor or retitle the window."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def say(text: str, style: str | None = None) -> None:
    text = _escaped(text)
    if not _is_quiet.get():
        console.print(text, style=style, soft_wrap=True)
    log.info(text)


@contextmanager
def quietly() -> Iterator[None]:
    """What is said meanwhile goes only to the log. A bar that is showing goes on."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith(("x", "s")) else "s"
    return f"{number:,} {noun}{ending}"


def command(*words: object) -> str:
    """A command line that can be pasted into a shell."""
    return shlex.join(str(word) for word in words)


def show_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], left: bool = False) -> None:
    """On a narrow terminal a cell wraps between its words, and in a file never. A number is never cut."""
    rows = [[_escaped(cell) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD)
    for index, column in enumerate(zip(header, *rows, strict=True)):
        pieces = " ".join(column).split() if console.is_terminal else column
        least = max(map(cell_len, pieces), default=0)
        table.add_column(column[0], justify="left" if left or not index else "right", min_width=least)
    say(f"\n{title}", "bold")
    for row in rows:
        table.add_row(*row)
        log.info(", ".join(f"{name} {cell}".strip() for name, cell in zip(header, row, strict=True)))
    if not _is_quiet.get():
        console.print(table, crop=False)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each unit of work: a bar on a terminal, and plain lines elsewhere."""
    start = last_line = time.monotonic()
    first, last_note = done, start - SECONDS_BETWEEN_NOTES
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    bar = Progress(*columns, TimeRemainingColumn(), TextColumn("left"), console=console, transient=True)
    task = bar.add_task(title, total=total, completed=done)
    is_live = _is_live()

    def advance() -> None:
        nonlocal done, last_line, last_note
        done += 1
        bar.advance(task)
        now = time.monotonic()
        if now - last_note >= SECONDS_BETWEEN_NOTES:
            last_note = now
            progress_log.info(f"{title}: {done}/{total}")
        if not is_live and now - last_line > SECONDS_BETWEEN_LINES and done < total:
            last_line = now
            left = timedelta(seconds=round((now - start) / (done - first) * (total - done)))
            say(f"{title}: {done}/{total}, {left} left")

    with bar if is_live else nullcontext():
        yield advance
    say(f"{title}: {done}/{total} in {time.monotonic() - start:.0f} s", "dim")


@contextmanager
def waiting(title: str) -> Iterator[None]:
    """For work that has no steps to count. A terminal shows its time so far, and a file gets nothing."""
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    spinner = Progress(*columns, console=console, transient=True)
    spinner.add_task(title, total=None)
    with spinner if _is_live() else nullcontext():
        yield


def _is_live() -> bool:
    """A notebook takes colours, but cannot move its cursor."""
    return console.is_terminal and console.file.isatty() and not _is_quiet.get()


def track(items: Sequence[T], title: str) -> Iterator[T]:
    with progress(title, len(items)) as advance:
        for item in items:
            yield item
            advance()
