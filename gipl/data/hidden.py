"""The boxes that a draw leaves out of its images. They measure the pseudo boxes, and nothing trains on them."""

from collections.abc import Sequence

import numpy as np
from pycocotools.mask import iou

from gipl.data.records import Box, Images, Split

SAME_OBJECT = 0.5  # IoU

Hidden = tuple[tuple[Box, ...], ...]  # for each support image


def hidden_boxes(support: Images, train: Split | None) -> Hidden:
    """A K_shot file may round its boxes, or draw them anew, so a given box is told by its overlap."""
    labelled = {image.path: image.objects for image in train.images} if train else {}
    return tuple(_unmatched(labelled.get(image.path, ()), image.objects) for image in support)


def precision_and_recall(labelled: Images, hidden: Hidden) -> dict[str, float | None]:
    """Measures the pseudo boxes of the support images, which come first in `labelled`. In percent, or None for 0/0."""
    found = right = 0
    for image, truth in zip(labelled, hidden, strict=False):
        pseudo = sorted((box for box in image.objects if box.source == "pseudo"), key=lambda box: -(box.score or 0))
        found += len(pseudo)
        right += len(truth) - len(_unmatched(truth, pseudo))
    total = sum(map(len, hidden))
    return {
        "precision": 100 * right / found if total and found else None,
        "recall": 100 * right / total if total else None,
    }


def _unmatched(truth: Sequence[Box], candidates: Sequence[Box]) -> tuple[Box, ...]:
    """The true boxes that remain after greedy matching, in which each candidate takes its best match of its class."""
    left, labels, sides = np.ones(len(truth), dtype=bool), np.array([box.label for box in truth]), _sides(truth)
    for found in candidates if truth else ():
        overlaps = iou(_sides([found]), sides, [False] * len(truth))[0] * (left & (labels == found.label))
        if overlaps.max() >= SAME_OBJECT:
            left[overlaps.argmax()] = False
    return tuple(box for box, kept in zip(truth, left, strict=True) if kept)


def _sides(boxes: Sequence[Box]) -> np.ndarray:
    corners = np.array([box.xyxy for box in boxes], dtype=float).reshape(-1, 4)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
