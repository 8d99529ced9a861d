"""DOTA: a text file for each image, with the four corners of each object. Its box is the upright one around them."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gipl.data.formats.class_lists import class_lists
from gipl.data.formats.lines import numbers, parse_lines
from gipl.data.formats.per_image import Format, Labels, Object, label_files, read_per_image
from gipl.data.formats.shapes import hull
from gipl.data.formats.source import Part, Source
from gipl.data.records import Dataset, squashed, tidy
from gipl.errors import UserError, first_few

FIRST = (
    *("plane", "ship", "storage-tank", "baseball-diamond", "tennis-court", "basketball-court", "ground-track-field"),
    *("harbor", "bridge", "small-vehicle", "large-vehicle", "roundabout", "swimming-pool", "helicopter"),
    "soccer-ball-field",
)
CLASSES = {"1.0": FIRST, "1.5": (*FIRST, "container-crane"), "2.0": (*FIRST, "container-crane", "airport", "helipad")}
SQUASHED_CLASSES = {version: set(map(squashed, names)) for version, names in CLASSES.items()}
NUMBER = re.compile(r"[-+.\d]+")


def read(source: Source) -> Dataset:
    found = {version for path in source.tree.ending(".txt") if (version := _version_of(path, source))}
    if found and any(not _version_of(path, source) and path.parent.name == "labelTxt" for path in source.tree.files):
        found.add("1.0")  # its folder had no number until there was a second version
    if not source.version and len(found) > 1 and not source.parts[0].split:
        raise UserError(
            f"{source.tree.root} holds the labels of DOTA {' and '.join(sorted(found))}. "
            f"Choose one, as in dataset.version={max(found)}."
        )
    if source.version and found and source.version not in found:
        raise UserError(
            f"{source.tree.root} holds the labels of DOTA {' and '.join(sorted(found))}, not of {source.version}. "
            "Change dataset.version."
        )
    version = source.version or (min(found) if len(found) == 1 else None)

    def classes(names: set[str]) -> Sequence[str]:
        """The first list that has every name: a file's beside the labels, DOTA's, or else the names themselves."""
        if version:
            return CLASSES[version]
        known = [*(one.classes for one in class_lists(source)), *CLASSES.values()]
        if fitting := next((one for one in known if set(map(squashed, names)) <= set(map(squashed, one))), None):
            return fitting
        if len(own := sorted(name for name in names if squashed(name) not in SQUASHED_CLASSES["2.0"])) < len(names):
            source.notes.append(f"DOTA has no class {first_few(own)}, so the classes are the names in the label files.")
        return sorted(names)

    def chosen(part: Part) -> list[Path]:
        files = label_files(part)
        if part.split:
            return files
        files = [path for path in files if not found or (_version_of(path, source) or "1.0") == version]
        folders = {path: "/".join(source.tree.folders_of(path)).lower() for path in files}
        files = [path for path in files if "meta" not in folders[path]]  # the images' sources, in version 2.0
        # The download holds each label twice: with its own corners, and with those of its upright box.
        return [path for path in files if not re.search("hbb|task2|reclabel", folders[path])] or files

    return read_per_image(source, Format(chosen, partial(parse, version=version), classes))


def _version_of(path: Path, source: Source) -> str | None:
    found = re.findall(r"v(1\.0|1\.5|2\.0)", "/".join(source.tree.folders_of(path)).lower())
    return found[-1] if found else None


def parse(path: Path, version: str | None = None) -> Labels:
    """With a `version`, only the classes of that DOTA are allowed."""

    def line(text: str) -> Object | None:
        if text.lower().startswith(("imagesource", "gsd", "acquisition")):
            return None
        words = text.replace(",", " ").split()
        if len(words) < 9 or NUMBER.fullmatch(words[8]):
            raise ValueError(f"it has {len(words)} values" if len(words) < 9 else "its ninth value is no class name")
        flags = words[-1:] if len(words) > 9 and NUMBER.fullmatch(words[-1]) else []
        name = tidy(" ".join(words[8 : len(words) - len(flags)]))
        if version and squashed(name) not in SQUASHED_CLASSES[version]:
            raise ValueError(f"{name[:40]!r} is no class of DOTA {version}")
        return Object(name, hull(numbers(words[:8])), any(numbers(flags)))

    return Labels(parse_lines(path, line, "8 corner coordinates, a class and perhaps a difficult flag"))
