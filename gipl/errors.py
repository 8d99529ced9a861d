"""The one kind of error that reaches the user without a traceback."""

from collections.abc import Sequence


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""


def os_message(error: OSError) -> str:
    where = f": {error.filename}" if error.filename else ""
    return f"{error.strerror}{where}. Check the path, its permissions and the free space, then run again."


def first_line(error: Exception) -> str:
    """What a library's error says, short enough to stand inside a message of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def raise_faults(faults: Sequence[UserError], most: int = 20) -> None:
    if len(faults) == 1:
        raise faults[0]
    if faults:
        more = "\n`gipl check` with the same dataset settings lists them all." if len(faults) > most else ""
        raise UserError(f"{len(faults)} files cannot be used:{listing(faults, most)}{more}")


def listing(items: Sequence[object], most: int = 20) -> str:
    """Indented lines for a message that reports many faults at once."""
    lines = [f"\n  {item}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"\n  and {len(items) - most} more")
    return "".join(lines)


def first_few(items: Sequence[object], most: int = 5) -> str:
    """The first of many names, on one line."""
    return ", ".join(map(str, items[:most])) + ", ..." * (len(items) > most)
