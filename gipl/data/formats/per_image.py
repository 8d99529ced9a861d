"""What the formats with one label file for each image share: pairing the two, and sorting them into splits."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gipl.data.formats.lines import read_lines
from gipl.data.formats.source import Part, Source
from gipl.data.records import Box, Corners, Dataset, Image, Split
from gipl.data.tree import SPLIT_WORDS, SPLITS, shared_start, split_named
from gipl.errors import UserError
from gipl.terminal import counted

NOT_LABELS = ("classes", "labels", "names", "readme", "license", "licence", "notes", "requirements", *SPLIT_WORDS)

Lists = Mapping[str, Sequence[Path]]  # the images of each split
Pairs = Mapping[Path, Path]  # from image to label file


class Object(NamedTuple):
    name: str
    corners: Corners
    ignore: bool = False


class Labels(NamedTuple):
    objects: Sequence[Object]
    size: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Format:
    label_files: Callable[[Part], list[Path]]
    parse: Callable[[Path], Labels]
    classes: Callable[[set[str]], Sequence[str]] = sorted  # from the names that occur
    lists: Callable[[Part, Source], Lists] = lambda part, source: {}  # the splits, where files rather than folders say
    relative: bool = False  # corners are fractions of the image's size
    no_file_means_empty: bool = False


def label_files(part: Part) -> list[Path]:
    """The .txt files that are named like an image and, since theirs may be missing, the others in such folders."""

    @cache
    def kind(folder: Path) -> tuple[str | None, ...]:  # train/labels and test/labels are of one kind
        return tuple(None if split_named(name) else name for name in folder.parts)

    files = part.labels.ending(".txt") if part.labels else []
    paired = {path for path in files if part.images.named(path.stem)}
    kinds = {kind(path.parent) for path in paired}
    return [
        path
        for path in files
        if path in paired or (kind(path.parent) in kinds and path.name.split(".")[0].lower() not in NOT_LABELS)
    ]


def image_sets(part: Part, source: Source) -> Lists:
    """Pascal VOC's ImageSets, or ImageSets/Main: a file of names for each split."""
    files: dict[str, list[Path]] = defaultdict(list)
    for path in source.tree.ending(".txt"):
        in_place = path.parent == source.tree.root or path.parent.name.lower() in ("imagesets", "main")
        if in_place and path.stem.lower() in SPLIT_WORDS and not part.images.named(path.stem):
            files["trainval" if path.stem.lower() == "trainval" else SPLIT_WORDS[path.stem.lower()]].append(path)
    lists: dict[str, list[Path]] = defaultdict(list)
    for split, paths in files.items():
        for path in paths:
            if split != "trainval" or path.parent not in {other.parent for other in files.get("train", ())}:
                lists[split] += listed_images(path, SPLIT_WORDS[split], part, source)
    if both := lists.pop("trainval", None):
        val = set(lists.get("val", ()))
        lists["train"] += [image for image in both if image not in val]
    return lists


def listed_images(path: Path, split: str, part: Part, source: Source) -> list[Path]:
    images = []
    with source.noting_faults():
        for name in filter(None, read_lines(path)):
            with source.noting_faults():
                images.append(part.images.find(name, path, split))
    return images


def read_per_image(source: Source, form: Format) -> Dataset:
    by_part = [(part, _pair(form.label_files(part), part, source)) for part in source.parts]
    pairs = {image: file for _, own in by_part for image, file in own.items()}
    members: dict[str, list[Path]] = {}
    for part, own in by_part:
        if part.split:
            members[part.split] = _named_split(part, own, pairs, source)
        elif own:
            members = _found_splits(part, own, form.lists(part, source), source)
    for split in () if form.no_file_means_empty else ("val", "test"):
        bare = [image for image in members.get(split, ()) if image not in pairs]
        if bare and len(bare) < len(members[split]):  # its objects are unknown, and finding them would count as errors
            members[split] = [image for image in members[split] if image in pairs]
            source.notes.append(f"Left out of {split}, for lack of a label file: {counted(len(bare), 'image')}.")

    labels: dict[Path, Labels] = {}
    for image in dict.fromkeys(image for images in members.values() for image in images if image in pairs):
        with source.noting_faults():
            labels[image] = form.parse(pairs[image])
    if not labels:
        return Dataset(source.tree.root, (), {})

    classes = tuple(form.classes({found.name for file in labels.values() for found in file.objects}))
    index = {name: label for label, name in enumerate(classes)}
    splits = {}
    for name in (name for name in SPLITS if members.get(name)):
        folder = _common_folder(members[name])
        paths = {"/".join(path.parts[len(folder.parts) :]): path for path in members[name]}
        images = []
        for number, file_name in enumerate(sorted(paths), start=1):
            objects, size = labels.get(paths[file_name], Labels(()))
            boxes = tuple(Box(corners, index[class_name], ignore) for class_name, corners, ignore in objects)
            images.append(Image(number, file_name, paths[file_name], *size, boxes))
        where = _common_folder([pairs[path] for path in members[name] if path in pairs] or members[name])
        splits[name] = Split(where, tuple(images), {label: label + 1 for label in index.values()}, form.relative)
    return Dataset(source.tree.root, classes, splits)


def _common_folder(paths: Sequence[Path]) -> Path:
    return Path(*shared_start(*{path.parts[:-1] for path in paths}))


def _pair(files: Sequence[Path], part: Part, source: Source) -> dict[Path, Path]:
    pairs: dict[Path, Path] = {}
    if any(other is not part and other.labels is part.labels for other in source.parts):  # each takes its own
        files = [file for file in files if part.images.named(file.stem)]
    for file in files:
        with source.noting_faults():
            image = part.images.find(file.stem, file, part.split or source.tree.split_of(file))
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


def _named_split(part: Part, own: Pairs, every: Pairs, source: Source) -> list[Path]:
    """Its labelled images, and the others in a folder that is this split's alone."""
    folders = {image.parent for image in own if source.tree.split_of(image) == part.split}
    named = part.images.tree is not source.tree or not part.labels
    images = [image for image in part.images.images if named or image in own or image.parent in folders]
    if part.labels and not own:
        raise UserError(f"No label file in {part.labels.root} is named like an image. Check dataset.{part.split}.")
    return list(own) if own and any(image in every and image not in own for image in images) else images


def _found_splits(part: Part, pairs: Pairs, lists: Lists, source: Source) -> dict[str, list[Path]]:
    """The images of each split, with or without labels: those that are listed, and those that their folders place."""
    tree, finder = source.tree, part.images
    folders, stems = {image.parent for image in pairs}, {image.stem for image in pairs}
    named = {image: tree.split_of(label) or tree.split_of(image) for image, label in pairs.items()}
    labelled, image_folders = set(named.values()), set(map(finder.image_folder, pairs)) - {()}
    has_train = "train" in lists or "train" in labelled

    def belongs(image: Path, split: str | None) -> bool:
        if image in pairs or image.parent in folders:
            return True
        if split and split in labelled:
            return finder.image_folder(image) in image_folders
        if split:
            return bool(finder.image_folder(image)) or len(tree.folders_of(image)) == 1
        return bool(finder.image_folder(image)) and image.stem not in stems  # or it is a copy, as a mask is

    members = defaultdict(list, {split: list(dict.fromkeys(images)) for split, images in lists.items()})
    listed = {image for images in lists.values() for image in images}
    for image in (image for image in finder.images if image not in listed):
        split = named.get(image) or tree.split_of(image)
        if belongs(image, split) and (split not in lists if split else not has_train):
            members[split or "train"].append(image)
    if unused := pairs.keys() - {image for images in members.values() for image in images}:
        example = pairs[min(unused)]
        source.notes.append(f"Not read, for being in no split: {counted(len(unused), 'label file')}, as {example}.")
    return members
