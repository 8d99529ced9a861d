"""From scored candidates to the labels of one image. The given boxes always stay, and always win."""

from collections import Counter
from dataclasses import replace

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_area, box_iou, nms

from gipl.data.records import Box, Image, Images
from gipl.detectors.tensors import Candidates, as_records, corners_of, intersections, labels_of, mostly_inside

SAME_OBJECT = 0.5  # the IoU from which a box is on top of a given one
NESTED = 0.7  # the share of the smaller box inside the other, from which it is a part or the other is a group
MOST_CANDIDATES = 2000


def _is_new(boxes: Tensor, image: Image) -> Tensor:
    """Whether each box is clear of the given boxes of every class, and of the crowds."""
    on_given = box_iou(boxes, corners_of(image.objects)) >= SAME_OBJECT
    return ~(on_given.any(dim=1) | mostly_inside(boxes, corners_of(image.ignored)))


def algorithm_1(image: Image, found: Candidates, threshold: float, overlap: float) -> Image:
    """GiPL's rule: a fixed score, class-wise suppression, and the survivors added to the given boxes."""
    rows, labels = (found.scores >= threshold).nonzero(as_tuple=True)
    boxes, scores = found.boxes[rows], found.scores[rows, labels]
    kept = batched_nms(boxes, scores, labels, overlap)
    kept = kept[_is_new(boxes[kept], image)]
    return replace(image, boxes=(*image.boxes, *as_records(boxes[kept], labels[kept], scores[kept])))


def accept_or_ignore(image: Image, found: Candidates, doubt: float, overlap: float) -> Image:
    """One label per object: a pseudo box from a score of 1 up, and a region that the loss ignores from `doubt` up.

    These scores have no upper limit, so a box records s / (1 + s), which is 0.5 at the line.
    """
    scores, labels = found.scores.max(dim=1)
    kept = scores.argsort(descending=True, stable=True)[:MOST_CANDIDATES]
    kept = kept[scores[kept] >= doubt]
    kept = kept[nms(found.boxes[kept], scores[kept], overlap)]
    kept = kept[_is_new(found.boxes[kept], image)]
    kept = kept[_is_whole(found.boxes[kept], labels[kept], image)]
    sure, unsure = kept[scores[kept] >= 1], kept[scores[kept] < 1]
    recorded = scores / (1 + scores)
    added = [
        *as_records(found.boxes[sure], labels[sure], recorded[sure]),
        *as_records(found.boxes[unsure], labels[unsure], recorded[unsure], ignore=True),
    ]
    return replace(image, boxes=(*image.boxes, *added))


def trust_full_labels(images: Images) -> Images:
    """Keep only the given boxes of a class that has several, and more of them than pseudo boxes.

    Such a class is labelled nearly everywhere already, so what is left to find is mostly what only looks like it.
    """
    counts = Counter((box.label, box.source) for image in images for box in image.objects)

    def kept(box: Box) -> bool:
        return box.source == "given" or counts[box.label, "given"] <= max(1, counts[box.label, "pseudo"])

    return tuple(replace(image, boxes=tuple(filter(kept, image.boxes))) for image in images)


def _is_whole(boxes: Tensor, labels: Tensor, image: Image) -> Tensor:
    """Of boxes of one class that lie inside one another, only the given one or else the first is an object."""
    given = len(image.objects)
    boxes = torch.cat([corners_of(image.objects), boxes])
    labels = torch.cat([labels_of(image.objects), labels])
    smaller = torch.minimum(box_area(boxes)[:, None], box_area(boxes))
    nested = (intersections(boxes, boxes) > NESTED * smaller) & (labels[:, None] == labels)
    kept = torch.arange(len(boxes)) < given
    for index in range(given, len(boxes)):
        kept[index] = not (nested[index] & kept).any()
    return kept[given:]
