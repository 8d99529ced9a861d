"""YOLO: a text file for each image, in fractions of its size, and the class names in a YAML or text file."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gipl.data.formats.lines import hull, numbers, parse_lines, read_lines
from gipl.data.formats.per_image import Format, Labels, Lists, Object, label_files, listed_images, read_per_image
from gipl.data.formats.source import Part, Source
from gipl.data.records import Dataset, tidy
from gipl.data.tree import SPLIT_WORDS, split_named, within_limit
from gipl.errors import UserError, listing
from gipl.files import read_yaml

LINE = "a class number, and then centre x, centre y, width and height or a polygon's points, from 0 to 1"
SLACK = 0.5  # a box may overhang its image by this much; more means that the numbers are pixels


def read(source: Source) -> Dataset:
    if not any(map(label_files, source.parts)):
        return Dataset(source.tree.root, (), {})
    file, settings = _settings(source)
    classes = _classes(file, settings)
    parser = partial(parse, classes=classes, keypoints="kpt_shape" in settings)
    lists = partial(_lists, file, settings)
    return read_per_image(source, Format(label_files, parser, lambda _: classes, lists, True, no_file_means_empty=True))


def parse(path: Path, classes: Sequence[str], keypoints: bool = False) -> Labels:
    def line(text: str) -> Object:
        label, *values = numbers(text.split())
        if len(values) in (4, 5) or (keypoints and len(values) > 4):  # a fifth is a model's confidence
            x, y, width, height = values[:4]
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        elif len(values) >= 6 and len(values) % 2 == 0:
            corners = hull(values)
        else:
            raise ValueError(f"it has {1 + len(values)} numbers")
        if not -SLACK <= min(corners) <= max(corners) <= 1 + SLACK:
            raise ValueError("its box is far outside 0 to 1, as if in pixels")
        if not label.is_integer() or not 0 <= label < len(classes):
            raise ValueError(f"its class is {label:g}, and the names go from 0 to {len(classes) - 1}")
        return Object(classes[int(label)], corners)

    return Labels(parse_lines(path, line, LINE))


def _settings(source: Source) -> tuple[Path, Mapping[str, Any]]:
    """The file that names the classes, and what it says."""
    found: dict[Path, Mapping[str, Any]] = {}
    for path in source.tree.ending(".yaml", ".yml"):
        is_ours = b"names" in within_limit(path).read_bytes().replace(b"\0", b"")  # another tool's need not parse
        if is_ours and isinstance(content := read_yaml(path), dict) and "names" in content:
            found[path] = content
    for path in () if found else source.tree.ending("classes.txt", ".names", "_darknet.labels"):
        found[path] = {"names": "\n".join(read_lines(path)).rstrip().split("\n")}
    if not found:
        raise UserError(
            f"{source.tree.root} has no class names. Add data.yaml with `names: [cat, dog]`, or classes.txt with one "
            "name to a line, in the order of the labels' numbers."
        )
    first = min(found, key=lambda path: (len(path.parts), path.stem != "data"))
    if len({tuple(_classes(path, content)) for path, content in found.items()}) > 1:
        raise UserError(f"These files name different classes. Keep one in {source.tree.root}:{listing(list(found))}")
    return first, found[first]


def _classes(file: Path, settings: Mapping[str, Any]) -> list[str]:
    names = settings["names"]
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) and tidy(name) for name in names):
        raise UserError(f"{file} does not give a name to each class from 0 up. List them with no gap or blank line.")
    classes = [tidy(name) for name in names]
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise UserError(f"{file} gives two classes the name {repeated[0]}. Make each name unique.")
    return classes


def _lists(file: Path, settings: Mapping[str, Any], part: Part, source: Source) -> Lists:
    """The splits whose paths the YAML file gives, or that have a list of images beside it. Folders tell the others."""
    written: dict[str, Any] = {
        SPLIT_WORDS[path.stem.lower()]: path.name
        for path in source.tree.ending(".txt")
        if path.parent in (file.parent, source.tree.root)
        and path.stem.lower() in SPLIT_WORDS
        and not part.images.named(path.stem)
    }
    written |= {SPLIT_WORDS[key]: paths for key, paths in settings.items() if key in SPLIT_WORDS and paths}
    lists: dict[str, list[Path]] = {}
    start = settings["path"] if isinstance(settings.get("path"), str) else ""
    for split, paths in written.items():
        for path in paths if isinstance(paths, list) else [paths]:
            place = _place(f"{start}/{path}", file, source) if isinstance(path, str) else None
            if place and place.is_file():
                lists.setdefault(split, []).extend(listed_images(place, split, part, source))
            elif place:
                inside = (image for image in part.images.images if image.parts[: len(place.parts)] == place.parts)
                lists.setdefault(split, []).extend(inside)
            elif isinstance(path, str) and split not in part.images.splits:
                source.notes.append(f"{file.name} gives {path} for {split}, which is not in {source.tree.root}.")
    # Trainers insist on a val entry, so users without such a split repeat another.
    for split, other in (("val", "train"), ("test", "train"), ("val", "test")):
        if lists.get(split) and lists.get(other) == lists[split]:
            del lists[split]
            source.notes.append(f"{file.name} gives the {other} images for {split} too, so there is no {split} split.")
    return lists


def _place(written: str, file: Path, source: Source) -> Path | None:
    """The longest end of a path that exists here, since its start is often another machine's."""
    names = [name for name in re.split(r"[\\/]", written) if name not in ("", ".", "..")]
    for start in range(len(names)):
        if split_named(*names[-2:]) and not split_named(*names[start:]):
            break  # what is left of train/images is not the train split
        for base in (file.parent, source.tree.root):
            if os.path.exists(place := base.joinpath(*names[start:])):  # noqa: PTH110  # it never raises
                return place
    return None
