"""What the formats with one label file for each image share: pairing the two, and making records of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gipl.data.classes import join_spellings
from gipl.data.finder import Finder
from gipl.data.formats.membership import Lists, Pairs, found_splits, named_split
from gipl.data.formats.shapes import skipped_note
from gipl.data.formats.source import Part, Source, left_out
from gipl.data.records import Box, Corners, Dataset, Image, Review, Split, squashed
from gipl.data.splits import SPLIT_WORDS, SPLITS, split_word
from gipl.data.tree import shared_start
from gipl.errors import UserError
from gipl.terminal import counted

NOT_LABELS = ("classes", "labels", "names", "readme", "license", "licence", "notes", "requirements", *SPLIT_WORDS)


class Object(NamedTuple):
    name: str
    corners: Corners
    ignore: bool = False


class Labels(NamedTuple):
    objects: Sequence[Object]
    size: tuple[int, int] = (0, 0)
    skipped: Sequence[str] = ()  # the kind of each shape that has no box
    is_verified: bool = False  # somebody has told the labelling tool that the image is done


@dataclass(frozen=True)
class Format:
    label_files: Callable[[Part], list[Path]]
    parse: Callable[[Path], Labels]
    classes: Callable[[set[str]], Sequence[str]] = sorted  # from the names that occur
    lists: Callable[[Part, Source], Lists] = lambda part, source: {}  # the splits, where files rather than folders say
    relative: bool = False  # corners are fractions of the image's size
    no_file_means_empty: bool = False
    numbered: bool = False  # label files hold numbers into one list of names, so no name is a misspelling of another
    image_name: Callable[[Path, Finder], str] = lambda file, images: file.stem


def label_files(part: Part) -> list[Path]:
    """The .txt files that are named like an image and, since theirs may be missing, the others in such folders."""

    @cache
    def kind(folder: Path) -> tuple[str | None, ...]:  # train/labels and test/labels are of one kind
        return tuple(None if split_word(name) else name for name in folder.parts)

    files = part.labels.ending(".txt") if part.labels else []
    paired = {path for path in files if part.images.named(path.stem)}
    kinds = {kind(path.parent) for path in paired}
    return [
        path
        for path in files
        if path in paired or (kind(path.parent) in kinds and path.name.split(".")[0].lower() not in NOT_LABELS)
    ]


def read_per_image(source: Source, form: Format) -> Dataset:
    members, pairs = _members(source, form)
    labels: dict[Path, Labels] = {}
    for image, file in pairs.items():
        with source.noting_faults():
            labels[image] = form.parse(file)
    placed = {image for images in members.values() for image in images}
    if not source.parts[0].split and (rest := [pairs[i] for i in labels if i not in placed and labels[i].objects]):
        source.faults.append(left_out(len(rest), rest, "a folder of labels or a list of images for each"))
    labels = {image: file for image, file in labels.items() if image in placed}
    if not labels:
        return Dataset(source.tree.root, (), {})

    source.notes.extend(skipped_note(kind for file in labels.values() for kind in file.skipped))
    classes, index = _classes(labels, form, source)
    splits = {}
    for name in (name for name in SPLITS if members.get(name)):
        folder = _common_folder(members[name])
        paths = {"/".join(path.parts[len(folder.parts) :]): path for path in members[name]}
        images = []
        for number, file_name in enumerate(sorted(paths), start=1):
            objects, size, _, is_verified = labels.get(path := paths[file_name], Labels(()))
            review: Review = "verified" if is_verified else "saved" if path in labels else "unlabelled"
            boxes = tuple(Box(corners, index[class_name], ignore) for class_name, corners, ignore in objects)
            images.append(Image(number, file_name, path, *size, boxes, review=review))
        where = _common_folder([pairs[path] for path in members[name] if path in pairs] or members[name])
        splits[name] = Split(where, tuple(images), {label: label + 1 for label in range(len(classes))}, form.relative)
    return Dataset(source.tree.root, classes, splits)


def _members(source: Source, form: Format) -> tuple[dict[str, list[Path]], Pairs]:
    """The images of each split, and the label file of each image that has one."""
    by_part = [(part, _pair(form, part, source)) for part in source.parts]
    pairs = {image: file for _, own in by_part for image, file in own.items()}
    members: dict[str, list[Path]] = {}
    for part, own in by_part:
        if part.split:
            members[part.split] = named_split(part, own, pairs, source)
        elif own:
            members = found_splits(part, own, form.lists(part, source), source)
    for split in () if form.no_file_means_empty else ("val", "test"):
        bare = [image for image in members.get(split, ()) if image not in pairs]
        if bare and len(bare) < len(members[split]):  # its objects are unknown, and finding them would count as errors
            members[split] = [image for image in members[split] if image in pairs]
            source.notes.append(f"Left out of {split}, for lack of a label file: {counted(len(bare), 'image')}.")
    if source.parts[0].split:  # the user has chosen, so a file outside the named splits is not even read
        pairs = {image: pairs[image] for images in members.values() for image in images if image in pairs}
    return members, pairs


def _classes(labels: Mapping[Path, Labels], form: Format, source: Source) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes, and the number of the class that each name in the files stands for."""
    files = [[found.name for found in file.objects] for file in labels.values()]
    spellings = {name: name for names in files for name in names}
    if not form.numbered:  # `a` and `A` stay apart, since an image of letters often shows only one of them
        spellings |= join_spellings(([name for name in names if len(name) > 1] for names in files), source.notes)
    classes = tuple(form.classes(set(spellings.values())))
    # A format with its own class list, as DOTA has, also takes those names without their case and punctuation.
    index = {squashed(name): label for label, name in enumerate(classes)}
    index |= {name: label for label, name in enumerate(classes)}
    return classes, {name: index[one if one in index else squashed(one)] for name, one in spellings.items()}


def _common_folder(paths: Sequence[Path]) -> Path:
    return Path(*shared_start(*{path.parts[:-1] for path in paths}))


def _pair(form: Format, part: Part, source: Source) -> dict[Path, Path]:
    pairs: dict[Path, Path] = {}
    files = form.label_files(part)
    if part.image_list or any(other is not part and other.labels is part.labels for other in source.parts):
        files = [file for file in files if part.images.named(file.stem)]  # each split takes its own
    for file in files:
        with source.noting_faults():
            split = source.tree.split_of(file) or (None if part.image_list else part.split)
            image = part.images.find(form.image_name(file, part.images), file, split)
            if pairs.setdefault(image, file) != file:
                raise UserError(
                    f"{pairs[image]} and {file} both label {image}. Remove one, or name each split's labels, as in "
                    "dataset.train=DIR."
                )
    for image, file in list(pairs.items()):
        if part.images.is_stand_in(image, file):
            source.faults.append(UserError(f"The image of {file} is missing: {image} seems a copy. Restore it."))
            del pairs[image]
    return pairs
