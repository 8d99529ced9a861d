"""Rows as CSV, with every digit, and with text that stays text."""

import csv
from collections.abc import Iterable
from pathlib import Path

from gipl.files import atomic_write


def _as_text(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with atomic_write(path) as draft, draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerows([map(_as_text, header), *(map(_as_text, row) for row in rows)])
