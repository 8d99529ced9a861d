"""The one kind of error that reaches the user without a traceback."""

from collections.abc import Sequence


class UserError(Exception):
    """A fault in the settings, the data or the files. The message names the cause and the remedy."""


def os_message(error: OSError) -> str:
    where = f": {error.filename}" if error.filename else ""
    return f"{error.strerror}{where}. Check the path, its permissions and the free space, then run again."


def first_line(error: Exception) -> str:
    """What a library's error says, short enough to stand inside a message of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def raise_faults(faults: Sequence[UserError], limit: int = 20) -> None:
    if len(faults) == 1:
        raise faults[0]
    if faults:
        more = "\n`gipl check` with the same dataset settings lists them all." if len(faults) > limit else ""
        raise UserError(f"{len(faults)} files cannot be used:{listing(faults, limit)}{more}")


def listing(items: Sequence[object], limit: int = 20) -> str:
    """Indented lines for a message that reports many faults at once."""
    lines = [f"\n  {item}" for item in items[:limit]]
    if len(items) > limit:
        lines.append(f"\n  and {len(items) - limit} more")
    return "".join(lines)


def first_few(items: Sequence[object], limit: int = 5) -> str:
    """The first of many names, on one line."""
    return ", ".join(map(str, items[:limit])) + ", ..." * (len(items) > limit)
