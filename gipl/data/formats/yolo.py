"""YOLO: a text file for each image, in fractions of its size, and the class names in a YAML or text file."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gipl.data.classes import folded
from gipl.data.formats.class_lists import ClassList, class_lists
from gipl.data.formats.lines import numbers, parse_lines
from gipl.data.formats.membership import Lists, listed_images
from gipl.data.formats.per_image import Format, Labels, Object, label_files, read_per_image
from gipl.data.formats.shapes import hull
from gipl.data.formats.source import Part, Source
from gipl.data.records import Dataset
from gipl.data.splits import SPLIT_WORDS, split_word
from gipl.errors import UserError, listing
from gipl.terminal import command, counted

LINE = "a class number, and then centre x, centre y, width and height or a polygon's points, from 0 to 1"
SLACK = 0.5  # a box may overhang its image by this much; more means that the numbers are pixels


def read(source: Source) -> Dataset:
    if not any(map(label_files, source.parts)):
        return Dataset(source.tree.root, (), {})
    chosen, others = _choose(class_lists(source), source)
    if source.yaml and not source.parts[0].split:
        source = _without_other_datasets(chosen, others, source)
    parser = partial(parse, classes=chosen.classes, keypoints="kpt_shape" in chosen.settings)
    lists = partial(_lists, chosen)
    form = Format(label_files, parser, lambda _: chosen.classes, lists, True, no_file_means_empty=True, numbered=True)
    return read_per_image(source, form)


def parse(path: Path, classes: Sequence[str], keypoints: bool = False) -> Labels:
    def line(text: str) -> Object:
        label, *values = numbers(text.split())
        if len(values) < 4:
            raise ValueError(f"it has {1 + len(values)} numbers")
        if len(values) < 6 or keypoints or _has_keypoints(values):
            x, y, width, height = values[:4]
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        else:
            corners = hull(values[: len(values) // 2 * 2])  # an odd one at the end is a model's confidence
        if not -SLACK <= min(corners) <= max(corners) <= 1 + SLACK:
            raise ValueError("its box is far outside 0 to 1, as if in pixels")
        if not label.is_integer() or not 0 <= label < len(classes):
            raise ValueError(f"its class is {label:g}, and the names go from 0 to {len(classes) - 1}")
        return Object(classes[int(label)], corners)

    return Labels(parse_lines(path, line, LINE))


def _has_keypoints(values: Sequence[float]) -> bool:
    """Whether the numbers are a box and then x, y and visibility for each keypoint, rather than a polygon's points.

    A visibility of 2 can be no coordinate. Otherwise the keypoints must lie in the box, or at 0, 0 where unlabelled.
    """
    (x, y, width, height), rest, visibilities = values[:4], values[4:], set(values[6::3])

    def in_box(step: int) -> bool:
        points = zip(rest[::step], rest[1::step], strict=False)
        return all((abs(a - x) <= width / 2 and abs(b - y) <= height / 2) or a == b == 0 for a, b in points)

    if len(rest) % 3 == 2:  # a remainder of 1 is a model's confidence
        return False
    if visibilities <= {0, 1, 2}:
        return 2 in visibilities or in_box(3)
    return len(rest) >= 15 and in_box(3) and not in_box(2)  # a model writes probabilities for visibilities


def _choose(found: Sequence[ClassList], source: Source) -> tuple[ClassList, list[ClassList]]:
    """The file that names the classes, and the others."""
    chosen = next((one for one in found if source.yaml in (None, one.file)), None)
    if not chosen:
        raise UserError(
            f"{source.yaml or source.tree.root} has no class names. Add data.yaml with `names: [cat, dog]`, or "
            "classes.txt with one name to a line, in the order of the labels' numbers."
        )
    if not source.yaml and len({tuple(map(folded, one.classes)) for one in found}) > 1:
        choice = f"Choose one, as in {command(f'dataset.root={chosen.file}')}"
        remedy = choice if chosen.settings else f"Make them agree, or keep one in {source.tree.root}"
        raise UserError(f"These files name different classes. {remedy}:{listing([one.file for one in found])}")
    return chosen, [one for one in found if one is not chosen]


def _without_other_datasets(chosen: ClassList, others: Sequence[ClassList], source: Source) -> Source:
    """Take out the images, and their label files, that only the other YAML files list."""
    [part], scratch = source.parts, replace(source, faults=[], notes=[])  # so that no note is given twice

    def images_of(*files: ClassList) -> set[Path]:
        return {image for file in files for images in _lists(file, part, scratch).values() for image in images}

    if not (own := images_of(chosen)) or not (foreign := images_of(*others) - own):
        return source
    source.notes.append(f"Not read, since only another YAML file lists them: {counted(len(foreign), 'image')}.")
    for file in label_files(part):
        with suppress(UserError):
            if part.images.find(file.stem, file, source.tree.split_of(file)) in foreign:
                foreign.add(file)
    return source.within(source.tree.without(foreign))


def _lists(names: ClassList, part: Part, source: Source) -> Lists:
    """The splits whose paths the YAML file gives, or that have a list of images beside it. Folders tell the others."""
    file, _, settings = names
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
            source.notes.append(f"{file.name} gives the {other} images for {split} too, so that entry is not used.")
    return lists


def _place(written: str, file: Path, source: Source) -> Path | None:
    """The longest end of a path that exists here, since its start is often another machine's."""
    names = [name for name in re.split(r"[\\/]", written) if name not in ("", ".", "..")]
    for start in range(len(names)):
        if split_word(*names[-2:]) and not split_word(*names[start:]):
            break  # what is left of train/images is not the train split
        for base in (file.parent, source.tree.root):
            if os.path.exists(place := base.joinpath(*names[start:])):  # noqa: PTH110  # it never raises
                return place
    return None
