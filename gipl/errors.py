"""The one kind of error that reaches the user without a traceback."""

from collections.abc import Sequence


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""


def os_message(error: OSError) -> str:
    where = f": {error.filename}" if error.filename else ""
    return f"{error.strerror}{where}. Check the path, its permissions and the free space, then run again."


def listing(items: Sequence[object], most: int = 20) -> str:
    """Indented lines for a message that reports many faults at once."""
    lines = [f"\n  {item}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"\n  and {len(items) - most} more")
    return "".join(lines)
