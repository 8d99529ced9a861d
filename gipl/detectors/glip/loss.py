"""GLIP's loss: focal on the tokens, and GIoU and centredness on the anchors that answer for an object."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import generalized_box_iou_loss

from gipl.detectors.glip.anchors import Anchors, centredness, exclusive, inclusive
from gipl.detectors.glip.network import Dense
from gipl.nn.set_loss import class_loss
from gipl.nn.sizes import extent
from gipl.nn.tensors import Example

BOX_WEIGHT = 2.0


def atss_loss(passes: Iterable[tuple[Dense, Anchors, Example, Tensor]]) -> dict[str, Tensor]:
    """Each pass is one image under one caption, with the tokens that each of that caption's classes owns."""
    tokens, boxes, centres, targets = zip(*(_sums(*one) for one in passes), strict=True)
    target = torch.cat(targets)
    return {
        "class": torch.stack(tokens).sum() / max(len(target), 1),
        "giou": BOX_WEIGHT * torch.stack(boxes).sum() / target.sum().clamp(min=1e-6),
        "centredness": torch.stack(centres).sum() / max(len(target), 1),
    }


def _sums(output: Dense, anchors: Anchors, example: Example, owned: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    example, size = example.on(owned.device), extent(example.size).to(owned.device)
    truth = inclusive(example.boxes * size)
    owner = anchors.assign(truth)
    rows = (owner >= 0).nonzero()[:, 0]
    truth, labels, boxes = truth[owner[rows]], example.labels[owner[rows]], anchors.decode(output.deltas)
    target = centredness(anchors.centres[rows], truth)
    upright = torch.cat([boxes[rows, :2], boxes[rows, 2:].maximum(boxes[rows, :2])], dim=1)
    return (
        class_loss(output.logits, exclusive(boxes) / size, rows, owned[labels], example),
        (target * generalized_box_iou_loss(upright, truth)).sum(),
        binary_cross_entropy_with_logits(output.centredness[rows], target, reduction="sum"),
        target,
    )
