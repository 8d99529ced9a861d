"""Telling the boxes that `gipl predict` wrote from what a person has made of them since."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
from pydantic import ValidationError

from gipl.config.fields import Frozen
from gipl.data.finder import UPLOAD_PREFIX
from gipl.data.prediction_folder import RECORD
from gipl.data.records import Corners, Dataset, Image
from gipl.errors import UserError
from gipl.files import read_json

ROUNDING = 1.5  # px that a tool may move an edge by, in saving a box that nobody has touched
SMALLEST = 3  # px: a tool or our own reader may drop a smaller box
MIN_FROM_MODEL = 0.25  # the share of an export's boxes that shows that it began as the model's
LEVELS = 3  # the record may lie in the dataset's folder, or in one of the two above it

NamedBox = tuple[str, Corners]  # with its class


class Written(Frozen):
    size: tuple[int, int]
    boxes: tuple[NamedBox, ...]
    file: str | None  # the SHA-256 of its label file, if it has one of its own


class Record(Frozen):
    """What `gipl predict` wrote for each image, by its name."""

    format: str
    classes: tuple[str, ...]
    images: dict[str, Written]


def read_record(folder: Path) -> Record | None:
    if not (path := folder / RECORD).is_file():
        return None
    try:
        record = Record.model_validate(read_json(path))
    except (ValidationError, UserError) as error:
        raise UserError(
            f"{path} is damaged, so gipl cannot tell its own boxes from yours. Restore it. If you delete it, every box "
            "counts as given."
        ) from error
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in record.images):
        raise UserError(f"{path} names an image outside its folder, so gipl did not write it. Delete it.")
    return record


def compare(written: Sequence[NamedBox], found: Sequence[NamedBox], classes: Collection[str]) -> tuple[bool, int]:
    """Whether the boxes `found` are just those `written`, and how many are. Renaming a class changes nothing."""
    before, now = (np.array([corners for _, corners in boxes]).reshape(-1, 4) for boxes in (written, found))
    names, is_gone = (
        np.array([name for name, _ in written], object),
        np.array([name not in classes for name, _ in written], bool),
    )
    same = (np.abs(before[:, None] - now).max(axis=2) <= ROUNDING) & (
        is_gone[:, None] | (names[:, None] == np.array([name for name, _ in found], object))
    )
    may_go = is_gone | ((before[:, 2:] - before[:, :2]).min(axis=1) < SMALLEST)
    return bool((same.any(axis=1) | may_go).all() and same.any(axis=0).all()), int(same.any(axis=0).sum())


def with_model_labels(dataset: Dataset, form: str) -> Dataset:
    """Mark each image that `gipl predict` has labelled as untouched or corrected."""
    folders = [dataset.root.resolve(), *dataset.root.resolve().parents][:LEVELS]
    if not (record := next(filter(None, map(read_record, folders)), None)):
        return dataset
    by_stem = defaultdict(list)  # a tool's export may move the images, and give them a prefix
    for name, written in record.images.items():
        by_stem[_stem(name), written.size].append(written)

    is_untouched, boxes, from_model = {}, 0, 0
    for image in (image for split in dataset.splits.values() for image in split.images if image.review == "saved"):
        found = [(dataset.classes[box.label], box.xyxy) for box in image.boxes]
        if alike := by_stem[_stem(image.name), (image.width, image.height)]:
            is_untouched[image.path], same = max(compare(written.boxes, found, dataset.classes) for written in alike)
            boxes, from_model = boxes + len(found), from_model + same
    # Labels in another file than gipl wrote may have been drawn without the model's boxes, and may then be partial.
    if not (form == record.format != "coco" or from_model >= max(1, MIN_FROM_MODEL * boxes)):
        return dataset
    splits = {
        name: replace(one, images=tuple(_marked(i, is_untouched) for i in one.images))
        for name, one in dataset.splits.items()
    }
    notes = []
    if form == "coco" and record.format != "coco":
        notes.append(
            f"This folder also has {record.format} labels. If you corrected those, use dataset={record.format}."
        )
    # These formats list no classes, so one that the model has not found yet would be lost.
    drawn = {name for written in record.images.values() for name, _ in written.boxes}
    classes = (*dataset.classes, *(name for name in record.classes if name not in {*drawn, *dataset.classes}))
    if form in ("voc", "labelme"):
        ids = {label: label + 1 for label in range(len(classes))}
        dataset, splits = (
            replace(dataset, classes=classes),
            {name: replace(one, category_ids=ids) for name, one in splits.items()},
        )
    return replace(dataset, splits=splits, notes=(*dataset.notes, *notes))


def _stem(name: str) -> str:
    return UPLOAD_PREFIX.sub("", PureWindowsPath(name).stem)


def _marked(image: Image, is_untouched: Mapping[Path, bool]) -> Image:
    if image.path not in is_untouched:
        return image
    return replace(image, review="untouched" if is_untouched[image.path] else "corrected")
