"""From scored candidates to the labels of one image. The given boxes always stay, and always win."""

from collections import Counter
from dataclasses import replace

from torchvision.ops import batched_nms, nms

from gipl.data.records import Box, Image, Images, one_box_each
from gipl.detectors.tensors import Candidates, as_records
from gipl.pseudo.proposals import is_new


def algorithm_1(image: Image, found: Candidates, threshold: float, overlap: float) -> Image:
    """GiPL's rule: a fixed score, class-wise suppression, and the survivors added to the given boxes."""
    rows, labels = (found.scores >= threshold).nonzero(as_tuple=True)
    boxes, scores = found.boxes[rows], found.scores[rows, labels]
    kept = batched_nms(boxes, scores, labels, overlap)
    kept = kept[is_new(boxes[kept], image)]
    return replace(image, boxes=(*image.boxes, *as_records(boxes[kept], labels[kept], scores[kept])))


def accept_or_ignore(image: Image, found: Candidates, sure: float, doubt: float, overlap: float) -> Image:
    """By probability: a pseudo box from `sure` up, and else a region that the loss ignores from `doubt` up."""
    scores, labels = found.scores.max(dim=1)
    kept = (found.scores.sum(dim=1) >= doubt).nonzero()[:, 0]
    kept = kept[is_new(found.boxes[kept], image)]
    kept = kept[nms(found.boxes[kept], scores[kept], overlap)]
    boxes, regions = kept[scores[kept] >= sure], kept[scores[kept] < sure]
    added = [
        *as_records(found.boxes[boxes], labels[boxes], scores[boxes]),
        *as_records(found.boxes[regions], labels[regions], scores[regions], ignore=True),
    ]
    return replace(image, boxes=(*image.boxes, *added))


def trust_full_labels(images: Images) -> Images:
    """Where someone has labelled more than one box per class and image, and found most of a class, add none to it.

    What is left to find of such a class is mostly what only looks like it.
    """
    if one_box_each(images):
        return images
    counts = Counter((box.label, box.source) for image in images for box in image.objects)

    def kept(box: Box) -> bool:
        return box.source == "given" or counts[box.label, "given"] <= counts[box.label, "pseudo"]

    return tuple(replace(image, boxes=tuple(filter(kept, image.boxes))) for image in images)
