"""Label files of plain text, with one object to a line."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from gipl.data.tree import within_limit
from gipl.errors import UserError

T = TypeVar("T")


def read_lines(path: Path) -> list[str]:
    """Each line without the space around it, blank ones included."""
    try:
        text = within_limit(path).read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # as in UTF-16
        raise UserError(f"{path} is not text in UTF-8. Save it again in that encoding.")
    return [line.strip() for line in text.split("\n")]


def parse_lines(path: Path, parse: Callable[[str], T | None], expected: str) -> list[T]:
    """`parse` returns None for a line that holds no object, and raises ValueError with what is wrong with one."""
    found = []
    for number, line in enumerate(read_lines(path), start=1):
        try:
            if line and not line.startswith("#") and (parsed := parse(line)) is not None:
                found.append(parsed)
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}. A line should be {expected}.") from error
    return found


def numbers(words: Sequence[str]) -> list[float]:
    try:
        values = list(map(float, words))
    except ValueError:
        values = [math.nan]
    if not math.isfinite(sum(values)):
        raise ValueError(f"{' '.join(words)[:80]!r} is not all numbers, with a point for decimals")
    return values
