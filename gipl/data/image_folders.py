"""Listing images that have no labels: the inputs of prediction, a pool, or the user's own generated images."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gipl.data.images import SUFFIXES, with_sizes
from gipl.data.records import Image, Images
from gipl.data.tree import Tree, shared_start
from gipl.data.video import is_video
from gipl.errors import UserError, first_few, raise_faults
from gipl.terminal import counted

# Labels and other files that nobody would expect to be read as an image.
SIDECARS = (
    ".txt",
    ".xml",
    ".json",
    ".yaml",
    ".yml",
    ".csv",
    ".md",
    ".db",
    ".ini",
    ".xmp",
    ".aae",
    ".tfw",
    ".prj",
    ".gipl",
)


class ImageList(NamedTuple):
    images: Images  # numbered from 1, in the order of their names
    faults: list[UserError]  # one for each image whose header cannot be read
    notes: list[str]  # on what was passed over
    videos: dict[str, Path]  # those of the inputs themselves that are videos, by name


def list_images(inputs: Sequence[Path], skip: Path) -> ImageList:
    """These files, and the images in and below these folders. What lies in `skip` is passed over without a note.

    An image is named by its path from the folder that holds all the inputs.
    """
    is_skipped = cache(lambda folder: folder.resolve().is_relative_to(skip.resolve()))
    for source in inputs:
        if not source.exists():
            raise UserError(f"{source} does not exist. Give an image, a folder of images, or a video.")
    starts = [_absolute(source if source.is_dir() else source.parent).parts for source in inputs]
    depth = len(shared_start(*starts))

    paths, videos, others, outputs = {}, {}, defaultdict(list), list[Path]()
    for source, start in zip(inputs, starts, strict=True):
        tree, is_file = Tree(source), source.is_file()
        outputs += [folder for folder in tree.skipped if not (is_skipped(folder) or skip.parent == folder.parent)]
        for path in (path for path in tree.files if is_file or not is_skipped(path.parent)):
            name = "/".join([*start[depth:], *tree.folders_of(path), path.name])
            if is_file and is_video(path):
                videos[name] = path
            elif is_file or path.name.lower().endswith(SUFFIXES):
                paths[name] = path
            elif not path.name.lower().endswith(SIDECARS):
                others[path.suffix.lower() or "other"].append(path)
    notes = [
        f"Not read as images: {counted(len(own), f'{kind} file')} ({first_few(own)})." for kind, own in others.items()
    ]
    notes += [f"Not read, since they hold earlier predictions: {first_few(outputs)}."] if outputs else []
    notes += ["To read a video, give its own path."] * any(is_video(own[0]) for own in others.values())
    if not paths and not videos:
        where = f"{inputs[0]} holds" if len(inputs) == 1 else "These folders hold"
        raise UserError(" ".join([f"{where} no images. These endings are read: {' '.join(SUFFIXES)}.", *notes]))
    faults: list[UserError] = []
    named = (Image(number, name, paths[name], 0, 0) for number, name in enumerate(sorted(paths), start=1))
    return ImageList(tuple(with_sizes(named, faults)), faults, notes, videos)


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))  # links keep the names that the user gave them


def all_images(folder: Path, skip: Path) -> ImageList:
    """As `list_images`, for training, which needs every one of them to be readable."""
    found = list_images([folder], skip)
    raise_faults(found.faults)
    return found
