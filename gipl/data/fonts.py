"""A font for any class name, so that no letter is drawn as an empty box."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

UNASSIGNED = "\U0010ffff"  # no font has it, so it is drawn as that font's empty box


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@cache
def _dejavu() -> str:
    """DejaVu Sans has Latin, Greek and Cyrillic. It comes with Matplotlib, which is slow to import."""
    spec = find_spec("matplotlib")
    assert spec is not None
    return str(Path(str(spec.origin)).with_name("mpl-data") / "fonts" / "ttf" / "DejaVuSans.ttf")


@cache
def _installed() -> list[str]:
    from matplotlib.font_manager import findSystemFonts

    return sorted(findSystemFonts(), key=lambda file: ("regular" not in file.lower(), file))


def _font_files() -> Iterator[str]:
    yield _dejavu()
    yield from (file for file in _installed() if "lastresort" not in file.lower())  # which has only placeholders


@cache
def _has(file: str, letter: str) -> bool:
    with suppress(OSError):  # a damaged font, or one of bitmaps in a single size
        own, box = (_font(file, 18).getmask(text) for text in (letter, UNASSIGNED))
        return letter.isspace() or (own.size, bytes(own)) != (box.size, bytes(box))
    return False


@cache
def drawable(text: str) -> tuple[str, str]:
    """The text and the file of a font that has all its letters. Without such a font, a letter becomes `[U+5212]`."""
    if file := next((file for file in _font_files() if all(_has(file, letter) for letter in text)), None):
        return text, file
    return "".join(letter if _has(_dejavu(), letter) else f"[U+{ord(letter):04X}]" for letter in text), _dejavu()


def text_and_font(text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """What to draw for this text, and in which font."""
    text, file = drawable(text)
    return text, _font(file, size)
