"""The one shape that every dataset takes: xyxy pixels, classes 0 to C-1, and the files' own ids kept opaque."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from gipl.errors import UserError

Id = int | str
Corners = tuple[float, float, float, float]
Origin = Literal["given", "pseudo", "generated", "model"]  # the last is for what `gipl predict` wrote into a dataset
# What is known of an image's labels. "saved" is a label file that says nothing more. "untouched" and "corrected" are
# for the boxes of `gipl predict`, "listed" for `dataset.complete=FILE`, and "judged" for a run's own finding.
Review = Literal["unlabelled", "saved", "verified", "untouched", "corrected", "listed", "judged"]


def tidy(name: str) -> str:
    """One spelling for names that look the same: stray spaces go, and accents take one form."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def squashed(name: str) -> str:
    """What is left of a name without its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, name)).lower()


@dataclass(frozen=True, slots=True)
class Box:
    xyxy: Corners
    label: int
    # A crowd, or a doubtful pseudo box: neither an object to learn or score, nor background.
    ignore: bool = False
    source: Origin = "given"
    score: float | None = None


@dataclass(frozen=True, slots=True)
class Image:
    id: Id
    name: str  # as the label file has it
    path: Path
    width: int  # 0 until cleaning, where the label file does not say
    height: int
    boxes: tuple[Box, ...] = ()
    complete: bool | None = False  # whether every object in it has a box. None is left for the run to judge
    review: Review = field(default="unlabelled", compare=False)

    @property
    def objects(self) -> tuple[Box, ...]:
        return tuple(box for box in self.boxes if not box.ignore)

    @property
    def ignored(self) -> tuple[Box, ...]:
        return tuple(box for box in self.boxes if box.ignore)


Images = tuple[Image, ...]


def checked_boxes(boxes: Iterable[Box], source: Origin, classes: int, author: str) -> Iterator[Box]:
    """A labeller's or generator's boxes, in plain numbers and marked with their source. It may be a user's class."""
    for box in boxes:
        left, top, right, bottom = map(float, box.xyxy)
        if not (left <= right and top <= bottom and math.isfinite(right - left + bottom - top)):
            raise UserError(f"{author} made the box {box.xyxy}. Give left, top, right and bottom, in pixels.")
        if not 0 <= box.label < classes:
            raise UserError(f"{author} made a box of class {box.label}. Give a number from 0 to {classes - 1}.")
        score = None if box.score is None else float(box.score)
        yield Box((left, top, right, bottom), int(box.label), bool(box.ignore), source, score)


def confident(images: Images, min_score: float) -> Images:
    return tuple(
        replace(image, boxes=tuple(box for box in image.boxes if (box.score or 0) >= min_score)) for image in images
    )


def one_box_each(images: Images) -> bool:
    """Whether no image has two given boxes of one class."""
    labels = ([box.label for box in image.objects if box.source in ("given", "model")] for image in images)
    return all(len(set(own)) == len(own) for own in labels)


@dataclass(frozen=True)
class Split:
    file: Path  # or the folder of its label files
    images: Images
    category_ids: Mapping[int, Id]  # by class, for the classes that this split's file lists
    relative: bool = False  # until cleaning, corners are fractions of the image's size
    repairs: Mapping[str, int] = field(default_factory=dict)

    @property
    def labelled(self) -> bool:
        return any(image.objects for image in self.images)


@dataclass(frozen=True)
class Dataset:
    root: Path
    classes: tuple[str, ...]
    splits: Mapping[str, Split]  # train, val, test and K_shot, where they exist
    notes: tuple[str, ...] = ()
    faults: tuple[UserError, ...] = ()  # one for each file that is missing or broken
