"""From the many candidates in an image's mirrored views to one proposal for each thing that may be an object."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_iou, nms

from gipl.config.method import Proposing
from gipl.data.records import Image
from gipl.nn.batches import to_device
from gipl.nn.tensors import Candidates, corners_of, mostly_inside


@dataclass(frozen=True)
class Proposals:
    """On the CPU, wherever their candidates are."""

    boxes: Tensor  # N x 4
    logits: Tensor  # N x classes


def is_new(boxes: Tensor, image: Image, match_iou: float) -> Tensor:
    """Whether each box matches no given box of any class, and lies in no crowd region."""
    given, crowds = (to_device(corners_of(kind), boxes.device) for kind in (image.objects, image.ignored))
    return ~((box_iou(boxes, given) >= match_iou).any(dim=1) | mostly_inside(boxes, crowds))


def propose(image: Image | None, views: Sequence[Candidates], settings: Proposing) -> Proposals:
    """Best first. NMS on the first view chooses the boxes, and all the views then vote on each.

    Those that the `image` has a label for are left out.
    """
    boxes, scores = views[0].boxes, views[0].scores.amax(dim=1)
    kept = scores.argsort(descending=True, stable=True)[: settings.max_candidates]
    kept = kept[is_new(boxes[kept], image, settings.match_iou)] if image else kept
    return vote(boxes[kept[nms(boxes[kept], scores[kept], settings.nms)]], views, settings)


def vote(boxes: Tensor, views: Sequence[Candidates], settings: Proposing) -> Proposals:
    """Box voting: each box's corners and logits come from the candidates that match it, averaged over the views."""
    boxes = to_device(boxes, views[0].boxes.device)
    parts = zip(*(_vote_in(view, boxes, settings) for view in views), strict=True)
    return Proposals(*(torch.stack(part).mean(dim=0).cpu() for part in parts))


def _vote_in(view: Candidates, boxes: Tensor, settings: Proposing) -> tuple[Tensor, Tensor]:
    """Where no candidate matches a box, the nearest one gives its scores, but does not move it."""
    overlaps, rows = box_iou(boxes, view.boxes).topk(min(settings.max_voters, view.boxes.shape[0]))
    matches = overlaps > settings.match_iou
    voters = matches | (torch.arange(rows.shape[1], device=rows.device) == 0)
    scores = view.scores[rows] * voters[..., None]
    weights = (scores.amax(dim=2).square() + 1e-20)[..., None] * voters[..., None]
    mean = (weights * view.boxes[rows]).sum(dim=1) / weights.sum(dim=1)
    return torch.where(matches[:, 0, None], mean, boxes), scores.amax(dim=1).logit(eps=1e-7)


def best_match(boxes: Tensor, other: Candidates, match_iou: float) -> Tensor:
    """For each box and class, the best score among the other candidates that match the box, or 0."""
    rows, columns = (box_iou(boxes, other.boxes) > match_iou).nonzero(as_tuple=True)
    scores = other.scores[columns]
    return torch.zeros(len(boxes), scores.shape[1]).scatter_reduce(0, rows[:, None].expand_as(scores), scores, "amax")
