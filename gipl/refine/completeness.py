"""Whether images show objects that have no box, judged by how much else in them looks like the given boxes.

A regression learns to tell the given boxes from the other proposals, and scores each image without having seen it.
An unlabelled object then scores like a given one, so half of them pass the given boxes' median. Twice the number of
other proposals that pass it estimates how many objects lack a box.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.ops import box_area, box_iou, nms

from gipl.config.method import CompletenessConfig, Proposing
from gipl.data.records import Image, Images, one_box_each
from gipl.nn.tensors import Candidates, corners_of, intersections
from gipl.pseudo.proposals import propose
from gipl.refine.ridge import fit_ridge

MIN_OTHERS, MAX_OTHERS = 32, 128  # proposals of an image, besides those at its given boxes
APART, INSIDE = 0.3, 0.7  # the IoU, and the share of either box, from which a proposal is of a given box's object
RIDGE, GAMMA, GIVEN_WEIGHT, MAX_ROWS = 1.5, 1.5, 3, 3000

Describe = Callable[[Tensor], Tensor]  # from N boxes to N x parts x width


@dataclass(frozen=True)
class ImageDescriptors:
    """The descriptors of an image's or a tile's given boxes, and of its other proposals."""

    image: Image
    given: Tensor
    others: Tensor


@dataclass(frozen=True)
class Verdict:
    complete: dict[str, bool]  # by the name of each undecided image that was described
    of_the_rest: bool  # whether the labelled images that were not described are complete
    missing: float  # the estimated objects without a box, for each given box


def describe_image(image: Image, found: Candidates, describe: Describe, proposing: Proposing) -> ImageDescriptors:
    """A given box is described by its proposal if it has one, or its very precision would tell it from the others."""
    boxes, given = propose(replace(image, boxes=image.ignored), [found], proposing).boxes, corners_of(image.objects)
    overlaps, shared = box_iou(given, boxes), intersections(given, boxes)
    is_near = (overlaps > APART) | (shared > INSIDE * torch.minimum(box_area(given)[:, None], box_area(boxes)))
    others = boxes[~is_near.any(dim=0)]
    others = others[nms(others, -torch.arange(len(others)).float(), APART)]
    if len(boxes):
        best, rows = overlaps.max(dim=1)
        given = torch.where(best[:, None] >= proposing.match_iou, boxes[rows], given)
    descriptors = describe(torch.cat([given, others[: min(MAX_OTHERS, max(MIN_OTHERS, 2 * len(given)))]]))
    return ImageDescriptors(image, descriptors[: len(given)], descriptors[len(given) :])


def judge_completeness(
    described: Sequence[ImageDescriptors], support: Images, settings: CompletenessConfig, seed: int
) -> Verdict:
    given, others = _held_out_scores(described, seed)
    median, quartile = torch.cat(list(given.values())).quantile(torch.tensor([0.5, 0.25]))
    likely, possible = ({name: int((own >= at).sum()) for name, own in others.items()} for at in (median, quartile))
    undecided = {one.image.name for one in described if not one.image.complete}  # the others only teach the regression
    labelled, empty = (
        [n for n, own in given.items() if n in undecided and bool(len(own)) == has] for has in (True, False)
    )

    # A few images with many unlabelled objects do not make the others partial.
    partial = [name for name in labelled if likely[name] > max(1, len(given[name]) / 2)]
    rest = [name for name in labelled if name not in partial or 3 * len(partial) > len(labelled)]
    boxes = sum(len(given[name]) for name in rest)
    are_complete = 2 * sum(likely[name] for name in rest) <= settings.max_missing * boxes
    if one_box_each(tuple(image for image in support if not image.complete)):
        # Whoever labels one object in each image picks a clear one, and the others score lower.
        are_complete &= sum(possible[name] for name in rest) / 0.75 <= settings.max_missing_one_box * boxes

    # Empty label files that a tool wrote for unopened images show objects about as often as the labelled images do.
    are_empty = sum(likely[name] > 0 for name in empty) <= settings.max_with_objects * len(empty)
    are_empty &= sum(possible[name] > 0 for name in empty) <= len(empty) / 2
    complete = {name: are_complete and name not in partial for name in labelled}
    complete |= {name: are_empty and not likely[name] and possible[name] < 3 for name in empty}
    missing = 2 * sum(likely[name] for name in labelled) / max(1, sum(len(given[name]) for name in labelled))
    return Verdict(complete, are_complete and not partial, missing)


def _held_out_scores(described: Sequence[ImageDescriptors], seed: int) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Those of each image's given boxes, and those of its other proposals. The tiles of an image count as one."""
    vectors = torch.cat([part for one in described for part in (one.given, one.others)]).float()
    vectors = normalize(normalize(vectors - vectors.mean(dim=0), dim=2).flatten(1))
    is_given = torch.cat([torch.arange(len(one.given) + len(one.others)) < len(one.given) for one in described])
    numbers = {name: number for number, name in enumerate(dict.fromkeys(one.image.name for one in described))}
    images = torch.cat([torch.full([len(one.given) + len(one.others)], numbers[one.image.name]) for one in described])
    chosen = torch.randperm(len(vectors), generator=torch.Generator().manual_seed(seed))[:MAX_ROWS].sort().values
    penalties = RIDGE / torch.where(is_given, GIVEN_WEIGHT, 1.0)
    scores = fit_ridge(vectors, is_given[:, None].float(), penalties, images, chosen, GAMMA)[1][:, 0]
    given, others = (
        {name: scores[(images == n) & mask] for name, n in numbers.items()} for mask in (is_given, ~is_given)
    )
    return given, others
