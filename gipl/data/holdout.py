"""Making a val split out of the labelled train images."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gipl.data.duplicates import duplicate_groups, in_groups
from gipl.data.fingerprints import Fingerprints
from gipl.data.leaks import near_duplicates
from gipl.data.records import Dataset, Image
from gipl.data.shots import random_key
from gipl.errors import UserError, first_few
from gipl.terminal import counted

SAME_PLACE = 0.01  # boxes within this share of an image's side count as being in one place


def hold_out(dataset: Dataset, share: float, seed: int, fingerprints: Fingerprints, only_complete: bool) -> Dataset:
    """Move about this share of the labelled train images to val. Copies and near-duplicates stay on one side.

    With `only_complete`, it takes the images that are known to be complete or, without any, those that may be.
    """
    if "val" in dataset.splits:
        raise UserError(f"{dataset.root} has a val split already. Remove dataset.holdout.")
    train = dataset.splits.get("train")
    given = [i for i in train.images if i.review != "untouched" and (i.objects or i.complete)] if train else []
    if not train or sum(bool(image.objects) for image in given) < 2:
        raise UserError(f"dataset.holdout needs two labelled train images, and {dataset.root} has fewer. Remove it.")
    known = [image for image in given if image.complete]
    possible = known if any(i.objects for i in known) else [image for image in given if image.complete is not False]
    labelled = possible if only_complete else given
    if sum(bool(image.objects) for image in labelled) < 2:
        raise UserError(
            f"dataset.holdout scores only on complete images, and {dataset.root} has fewer than two with a box. "
            "Label every object in some more and list them in dataset.complete, or remove dataset.holdout."
        )
    labelled.sort(key=lambda image: random_key(seed, "hold out", image.name))
    count = max(1, round(share * len(labelled)))
    groups = in_groups(labelled, duplicate_groups(fingerprints.of(labelled)))
    outside_largest, smaller_side = len(labelled) - max(map(len, groups)), min(count, len(labelled) - count)
    if outside_largest < smaller_side / 2 or len(groups) == 1:
        # One group is too large to allow the split.
        # A fixed camera's images all look alike if the objects are small. Their boxes tell them apart.
        summaries = {image.path: _box_summary(image) for image in labelled}
        groups = in_groups(labelled, duplicate_groups(fingerprints.of(labelled), summaries))
    if len(groups) == 1:
        raise UserError(
            f"The labelled images in {dataset.root} are all near-duplicates of each other "
            f"({first_few([image.name for image in labelled], 3)}), so a score on some of them would say nothing about "
            "new images. Label images of another scene, or remove dataset.holdout."
        )
    held = _choose_groups(count, groups)
    has_boxes = {image.path for image in labelled if image.objects}
    for is_held in (True, False):  # each side needs a box, and the draw may have given one only empty images
        if not any((path in held) == is_held for path in has_boxes):
            held ^= set(next(group for group in groups if has_boxes.intersection(group)))
    offered = {image.path for image in labelled}
    others = [image for image in given if image.path not in offered]
    copies = near_duplicates(others, [image for image in labelled if image.path in held], fingerprints)
    gone = held | copies.keys()
    parts = {
        "train": replace(train, images=tuple(image for image in train.images if image.path not in gone)),
        "val": replace(train, images=tuple(image for image in train.images if image.path in held), repairs={}),
    }
    notes = [f"val is {counted(len(held), 'labelled image')} held out of train."]
    if copies:
        notes.append(f"Left out of train, as near-duplicates of those: {counted(len(copies), 'partial image')}.")
    if alike := [len(group) for group in groups if len(group) > 1]:
        notes.append(
            f"{sum(alike):,} images are copies or near-duplicates of {counted(len(alike), 'picture')}. "
            "The hold-out keeps those of each picture on one side."
        )
    return replace(dataset, splits={**dataset.splits, **parts}, notes=(*dataset.notes, *notes))


def _box_summary(image: Image) -> np.ndarray:
    """The boxes' mean class and mean distances from the centre, which no mirroring or quarter turn changes."""
    if not image.objects:
        return np.full(3, -2.0)
    corners = np.array([box.xyxy for box in image.objects]).reshape(-1, 2, 2) / (image.width, image.height)
    distances = np.sort(np.abs(corners.mean(axis=1) - 0.5))
    return np.column_stack([[2 * box.label for box in image.objects], distances / SAME_PLACE]).mean(axis=0)


def _choose_groups(count: int, groups: list[list[Path]]) -> set[Path]:
    """Whole groups, in their order, for as long as each brings the total nearer to `count`. One is always left."""
    held, left = set[Path](), len(groups)
    for group in groups:
        if left > 1 and len(held) + len(group) / 2 < count:
            held.update(group)
            left -= 1
    smallest = min(groups, key=len)
    return held or set(smallest)
