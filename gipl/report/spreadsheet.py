"""A table as CSV, with every digit."""

import csv
from pathlib import Path

from gipl.files import atomic_write
from gipl.report.tables import Table


def _as_text(value: str | float | None) -> str | float | None:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def write_csv(table: Table, path: Path) -> None:
    header, rows = table.flat()
    with atomic_write(path) as draft, draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerows([map(_as_text, header), *(map(_as_text, row) for row in rows)])
