"""From scored candidates to the labels of one image. The given boxes always stay, and always win."""

from collections import Counter
from dataclasses import replace

from torch import Tensor
from torch.nn.functional import pad
from torchvision.ops import batched_nms, nms

from gipl.data.records import Box, Image, Images, one_box_each
from gipl.detectors.tensors import Candidates, as_records
from gipl.pseudo.proposals import is_new

EXPECTED_SHARE = 0.5


def algorithm_1(image: Image, found: Candidates, threshold: float, overlap: float) -> Image:
    """GiPL's rule: a fixed score, class-wise suppression, and the survivors added to the given boxes."""
    rows, labels = (found.scores >= threshold).nonzero(as_tuple=True)
    boxes, scores = found.boxes[rows], found.scores[rows, labels]
    kept = batched_nms(boxes, scores, labels, overlap)
    kept = kept[is_new(boxes[kept], image)]
    return replace(image, boxes=(*image.boxes, *as_records(boxes[kept], labels[kept], scores[kept])))


def lines(probabilities: Tensor, sure: float, least: float) -> Tensor:
    """For each class, the probability from which a proposal becomes a box: `sure`, or as low as `least`.

    The probabilities add up to the number of objects to expect. After an untypical given box none of them stands
    out, and the line comes down until it takes a share of that number.
    """
    wanted = (EXPECTED_SHARE * probabilities.sum(dim=0, keepdim=True)).round().long()
    best_first = pad(probabilities.sort(dim=0, descending=True).values, (0, 0, 1, 0), value=1)
    return best_first.gather(0, wanted)[0].clamp(least, sure)


def accept_or_ignore(image: Image, found: Candidates, sure: Tensor, doubt: float, overlap: float) -> Image:
    """By probability: a pseudo box from the line that `sure` has for its class, and an ignored region from `doubt`."""
    scores, labels = found.scores.max(dim=1)
    kept = (found.scores.sum(dim=1) >= doubt).nonzero()[:, 0]
    kept = kept[is_new(found.boxes[kept], image)]
    kept = kept[nms(found.boxes[kept], scores[kept], overlap)]
    is_sure = (scores >= sure[labels])[kept]
    boxes, regions = kept[is_sure], kept[~is_sure]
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
