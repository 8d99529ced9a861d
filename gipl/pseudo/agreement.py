"""Agreement between the mirrored views of an image: a real object is found in all of them."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torchvision.ops import box_iou

from gipl.detectors.tensors import Candidates

SAME_BOX = 0.5  # IoU
MOST_LIFT = 1.2  # another view can confirm a box, but not make a good one of a poor neighbour


def best_match(boxes: Tensor, other: Candidates) -> Tensor:
    """For each box and class, the best score among the other candidates in the same place, or 0."""
    rows, columns = (box_iou(boxes, other.boxes) > SAME_BOX).nonzero(as_tuple=True)
    scores = other.scores[columns]
    return torch.zeros(len(boxes), scores.shape[1]).scatter_reduce(0, rows[:, None].expand_as(scores), scores, "amax")


def agreed(views: Sequence[Candidates]) -> Candidates:
    """The first view's candidates, each with its mean score over all the views."""
    first = views[0]
    others = [best_match(first.boxes, view).minimum(MOST_LIFT * first.scores) for view in views[1:]]
    return replace(first, scores=torch.stack([first.scores, *others]).mean(dim=0))
