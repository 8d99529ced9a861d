"""From scored candidates to the pseudo boxes of one image. None of them matches a given box."""

from collections import Counter

from torch import Tensor
from torch.nn.functional import pad
from torchvision.ops import batched_nms, nms

from gipl.config.method import Calibration
from gipl.data.records import Box, Image, Images, one_box_each
from gipl.nn.tensors import Candidates, as_records
from gipl.pseudo.proposals import is_new
from gipl.store.labels import Labels


def algorithm_1(image: Image, found: Candidates, threshold: float, nms_iou: float, match_iou: float) -> tuple[Box, ...]:
    """GiPL's rule: the candidates that reach a fixed score and survive class-wise NMS."""
    rows, labels = (found.scores >= threshold).nonzero(as_tuple=True)
    boxes, scores = found.boxes[rows], found.scores[rows, labels]
    kept = batched_nms(boxes, scores, labels, nms_iou)
    kept = kept[is_new(boxes[kept], image, match_iou)]
    return as_records(boxes[kept], labels[kept], scores[kept])


def accept_thresholds(probabilities: Tensor, settings: Calibration) -> Tensor:
    """For each class, the probability from which a proposal becomes a box.

    The probabilities of a class add up to its expected number of objects. If fewer than `expected_share` of that many
    proposals reach `accept_threshold`, the threshold is lowered until they do, but not below `min_accept_threshold`.
    """
    wanted = (settings.expected_share * probabilities.sum(dim=0, keepdim=True)).round().long()
    best_first = pad(probabilities.sort(dim=0, descending=True).values, (0, 0, 1, 0), value=1)
    return best_first.gather(0, wanted)[0].clamp(settings.min_accept_threshold, settings.accept_threshold)


def accept_or_ignore(image: Image, found: Candidates, thresholds: Tensor, settings: Calibration) -> tuple[Box, ...]:
    """A proposal becomes a box from its class's threshold, and an ignored region from `ignore_threshold`."""
    scores, labels = found.scores.max(dim=1)
    accepted = scores >= thresholds[labels]
    kept = (accepted | (found.scores.sum(dim=1) >= settings.ignore_threshold)).nonzero()[:, 0]
    kept = kept[is_new(found.boxes[kept], image, settings.match_iou)]
    kept = kept[nms(found.boxes[kept], scores[kept], settings.nms)]
    boxes, regions = kept[accepted[kept]], kept[~accepted[kept] & settings.ignore_regions]
    return (
        *as_records(found.boxes[boxes], labels[boxes], scores[boxes]),
        *as_records(found.boxes[regions], labels[regions], scores[regions], ignore=True),
    )


def trust_full_labels(images: Images, pseudo: Labels) -> Labels:
    """If the user has labelled more than one box per class and image, drop the pseudo boxes of each class that has more
    given boxes than pseudo boxes. What is left to find of such a class is mostly look-alikes.
    """
    if one_box_each(images):
        return pseudo
    given = Counter(box.label for image in images if not image.complete for box in image.objects)
    found = Counter(box.label for boxes in pseudo for box in boxes if not box.ignore)
    return [tuple(box for box in boxes if given[box.label] <= found[box.label]) for boxes in pseudo]
