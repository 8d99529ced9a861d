"""From the many candidates in an image's mirrored views to one proposal for each thing that may be an object."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_iou, nms

from gipl.data.records import Image
from gipl.detectors.tensors import Candidates, corners_of, mostly_inside

SAME_OBJECT = 0.5  # IoU
MOST_VOTERS = 8  # of each view
MOST_CANDIDATES = 2000  # the best of a view, that may become proposals


@dataclass(frozen=True)
class Proposals:
    boxes: Tensor  # N x 4
    logits: Tensor  # N x classes


def is_new(boxes: Tensor, image: Image) -> Tensor:
    """Whether each box is clear of the given boxes of every class, and of the crowds."""
    on_given = box_iou(boxes, corners_of(image.objects)) >= SAME_OBJECT
    return ~(on_given.any(dim=1) | mostly_inside(boxes, corners_of(image.ignored)))


def propose(image: Image, views: Sequence[Candidates], overlap: float) -> Proposals:
    """Best first. The first view names the places, and all of them vote on each."""
    boxes, scores = views[0].boxes, views[0].scores.amax(dim=1)
    kept = scores.argsort(descending=True, stable=True)[:MOST_CANDIDATES]
    kept = kept[is_new(boxes[kept], image)]
    return voted(boxes[kept[nms(boxes[kept], scores[kept], overlap)]], views)


def voted(boxes: Tensor, views: Sequence[Candidates]) -> Proposals:
    """What the candidates at each of these boxes say of it, averaged over the views."""
    parts = zip(*(_vote(boxes, view) for view in views), strict=True)
    return Proposals(*(torch.stack(part).mean(dim=0) for part in parts))


def _vote(boxes: Tensor, view: Candidates) -> tuple[Tensor, Tensor]:
    """Where no candidate fits a box, the nearest one gives its scores, but does not move it."""
    overlaps, rows = box_iou(boxes, view.boxes).topk(min(MOST_VOTERS, len(view.boxes)))
    fits = overlaps > SAME_OBJECT
    heard = fits | (torch.arange(rows.shape[1]) == 0)
    scores = view.scores[rows] * heard[..., None]
    weights = (scores.amax(dim=2).square() + 1e-20)[..., None] * heard[..., None]
    mean = (weights * view.boxes[rows]).sum(dim=1) / weights.sum(dim=1)
    return torch.where(fits[:, :1], mean, boxes), scores.amax(dim=1).logit(eps=1e-7)


def best_match(boxes: Tensor, other: Candidates) -> Tensor:
    """For each box and class, the best score among the other candidates in the same place, or 0."""
    rows, columns = (box_iou(boxes, other.boxes) > SAME_OBJECT).nonzero(as_tuple=True)
    scores = other.scores[columns]
    return torch.zeros(len(boxes), scores.shape[1]).scatter_reduce(0, rows[:, None].expand_as(scores), scores, "amax")
