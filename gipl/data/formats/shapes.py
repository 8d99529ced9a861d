"""The upright box around each kind of shape that labelling tools draw."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from gipl.data.records import Corners

DIGITS = 4  # which takes away the rounding of a right angle written in radians


def hull(points: Sequence[float]) -> Corners:
    """Around x1 y1 x2 y2 and so on."""
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def around(x: float, y: float, across: float, down: float) -> Corners:
    """From a centre, and the distances from it to the sides."""
    return round(x - across, DIGITS), round(y - down, DIGITS), round(x + across, DIGITS), round(y + down, DIGITS)


def rotated(corners: Corners, degrees: float) -> Corners:
    """Around a box that has been turned about its centre."""
    if not degrees:
        return corners
    left, top, right, bottom = corners
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across, down = abs(right - left) / 2, abs(bottom - top) / 2
    return around((left + right) / 2, (top + bottom) / 2, across * cos + down * sin, across * sin + down * cos)


def ellipse(x: float, y: float, across: float, down: float, degrees: float) -> Corners:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return around(x, y, math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos))


def skipped_note(kinds: Iterable[str]) -> list[str]:
    """A note on the shapes that have no box, such as points, if there are any."""
    counts = ", ".join(f"{count:,} {kind}" for kind, count in Counter(kinds).items())
    return [f"Labels that are not read, since they outline no object: {counts}."] if counts else []
