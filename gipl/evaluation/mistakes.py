"""The kind of mistake that each false detection is, and what each kind costs, after TIDE (Bolya et al., 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pycocotools import mask

from gipl.data.export import xywh
from gipl.data.records import Box, Image

Kind = Literal["true", "wrong_class", "loose_box", "duplicate", "background"]
KINDS = {
    "wrong_class": "Wrong class",
    "loose_box": "Loose box",
    "duplicate": "Duplicate or fragment",
    "background": "Background",
    "missed": "Missed",
}
MATCH, TOUCH = 0.5, 0.1  # IoUs
INSIDE = 0.8  # a fragment has this share of its area in an object


@dataclass(frozen=True)
class Judged:
    """One detection. Its kind depends only on those that score higher, so it holds at any threshold."""

    image: int
    box: Box
    kind: Kind
    meant: int | None = None  # the index of the object that it found, or would have with the right class or box

    @property
    def score(self) -> float:
        return self.box.score or 0


def judge(number: int, truth: Image, found: Sequence[Box]) -> list[Judged]:
    """Best first, matched as COCO does at an IoU of 0.5. One on a crowd region of its class is left out."""
    found = sorted(found, key=lambda box: -(box.score or 0))
    objects, crowds = truth.objects, truth.ignored
    labels, is_found = np.array([box.label for box in objects], int), np.zeros(len(objects), bool)
    overlaps, shares = _overlaps(found, objects, False), _overlaps(found, objects, True)
    of_its_class = np.equal.outer([box.label for box in found], [crowd.label for crowd in crowds])
    in_a_crowd: Any = ((_overlaps(found, crowds, True) >= MATCH) & of_its_class).any(axis=1)
    is_near: Any = ((overlaps >= TOUCH) | (shares >= INSIDE)).any(axis=1)  # most are not, and are quick to judge
    judged = []
    for at, box in enumerate(found):
        own = labels == box.label
        if is_near[at] and (meant := _best(overlaps[at], own & ~is_found, MATCH)) is not None:
            is_found[meant] = True
            judged.append(Judged(number, box, "true", meant))
        elif not in_a_crowd[at]:
            mistake = _mistake(overlaps[at], shares[at], own, is_found) if is_near[at] else ("background", None)
            judged.append(Judged(number, box, *mistake))
    return judged


def _mistake(overlap: np.ndarray, share: np.ndarray, own: np.ndarray, is_found: np.ndarray) -> tuple[Kind, int | None]:
    if (overlap[own] >= MATCH).any():
        return "duplicate", None
    if (other := _best(overlap, ~own, MATCH)) is not None:
        return "wrong_class", None if is_found[other] else other
    if (nearest := _best(overlap, own, TOUCH)) is not None:
        return ("duplicate", None) if is_found[nearest] else ("loose_box", nearest)
    return "duplicate" if (share[own] >= INSIDE).any() else "background", None


def _overlaps(found: Sequence[Box], objects: Sequence[Box], of_detection: bool) -> np.ndarray:
    """IoUs or, `of_detection`, the share of each detection that lies in each object."""
    if not (found and objects):
        return np.zeros((len(found), len(objects)))
    return mask.iou(list(map(xywh, found)), list(map(xywh, objects)), [of_detection] * len(objects))


def _best(overlap: np.ndarray, allowed: np.ndarray, least: float) -> int | None:
    """The allowed object with the highest overlap, if that reaches `least`. A tie goes to the last, as in COCO."""
    rows = np.flatnonzero(allowed & (overlap >= least))[::-1]
    return int(rows[overlap[rows].argmax()]) if len(rows) else None


def missed(truth: Sequence[Image], judged: Sequence[Judged]) -> list[tuple[int, Box]]:
    """The objects that no detection was meant for, each with its image's index."""
    meant = {(one.image, one.meant) for one in judged}
    return [(n, box) for n, image in enumerate(truth) for at, box in enumerate(image.objects) if (n, at) not in meant]


def costs(truth: Sequence[Image], judged: Sequence[Judged], objects: np.ndarray) -> dict[str, float]:
    """For each kind, the AP50 that would be gained without it. `objects` counts each class's true boxes.

    Of two detections with equal scores, the earlier in `judged` ranks first.
    """
    unseen = np.bincount([box.label for _, box in missed(truth, judged)], minlength=len(objects))
    now = ap50(judged, objects)
    gains = {kind: ap50(_without(kind, truth, judged), objects) - now for kind in KINDS if kind != "missed"}
    return gains | {"missed": ap50(judged, objects, unseen) - now}


def _without(kind: str, truth: Sequence[Image], judged: Sequence[Judged]) -> list[Judged]:
    """A mistake that was meant for an object is corrected, and replaces any weaker match. Others are dropped."""
    kept, taken = [], set()
    for one in judged:
        if one.kind not in (kind, "true"):
            kept.append(one)
        elif one.meant is not None and (one.image, one.meant) not in taken:
            taken.add((one.image, one.meant))
            label = truth[one.image].objects[one.meant].label if one.kind == "wrong_class" else one.box.label
            kept.append(one if one.kind == "true" else replace(one, box=replace(one.box, label=label), kind="true"))
    return kept


def ap50(judged: Sequence[Judged], objects: np.ndarray, forgiven: np.ndarray | None = None) -> float:
    """The mean over the classes that have objects. The `forgiven` objects of each class do not count."""
    counted = objects if forgiven is None else objects - forgiven
    curves = precision_curves(judged, counted)
    return 100 * float(np.mean([curves[label].mean() if counted[label] else 1 for label in np.flatnonzero(objects)]))


def precision_curves(judged: Sequence[Judged], objects: np.ndarray) -> np.ndarray:
    """Classes x 101: the best precision at a recall of at least 0, 0.01 and so on, as COCO takes it."""
    order = np.argsort([-one.score for one in judged], kind="stable")
    labels = np.array([one.box.label for one in judged], int)[order]
    is_true = np.array([one.kind == "true" for one in judged], bool)[order]
    curves = np.zeros((len(objects), 101))
    for label in np.flatnonzero(objects):
        hits = is_true[labels == label].cumsum()
        best = np.maximum.accumulate(np.append(hits / np.arange(1, len(hits) + 1), 0)[::-1])[::-1]
        curves[label] = best[np.searchsorted(hits / objects[label], np.linspace(0, 1, 101))]
    return curves
