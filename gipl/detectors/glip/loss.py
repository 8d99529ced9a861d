"""GLIP's loss: focal on the tokens, and GIoU and centredness on the anchors that answer for an object."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from gipl.detectors.glip.anchors import Anchors, centredness, exclusive, inclusive
from gipl.detectors.glip.network import Dense
from gipl.nn.batches import to_device
from gipl.nn.loss_term import Term
from gipl.nn.set_loss import class_loss, giou_loss, is_ignored, unlabelled_logits
from gipl.nn.sizes import extent
from gipl.nn.tensors import Example

BOX_WEIGHT = 2.0


def atss_loss(passes: Iterable[tuple[Dense, Anchors, Example, Tensor]]) -> dict[str, Term]:
    """Each pass is one image under one caption, with the tokens that each of that caption's classes owns."""
    tokens, boxes, centres, positives, weights = torch.stack([_sums(*one) for one in passes]).sum(dim=0)[:, None]
    return {
        "class": Term(tokens, positives.detach()),
        "giou": Term(BOX_WEIGHT * boxes, weights.detach()),
        "centredness": Term(centres, positives.detach()),
    }


def _sums(output: Dense, anchors: Anchors, example: Example, owned: Tensor) -> Tensor:
    """Every anchor is computed and the negative ones are masked, since selecting the others would wait for the GPU."""
    example, size = example.on(owned.device), to_device(extent(example.size), owned.device)
    truth = inclusive(example.boxes * size)
    owner = anchors.assign(truth)
    positive, boxes = owner >= 0, anchors.decode(output.deltas)
    truth, wanted = (pad(rows, (0, 0, 0, 1))[owner] for rows in (truth, owned[example.labels]))  # -1 gets zeros
    target = centredness(anchors.centres, truth).where(positive, 0)
    upright = torch.cat([boxes[:, :2], boxes[:, 2:].maximum(boxes[:, :2])], dim=1)
    ignored = is_ignored(output.logits, exclusive(boxes) / size, example)
    by_anchor = [
        class_loss(output.logits, wanted, ignored, unlabelled_logits(example, output.logits, owned)),
        target * giou_loss(upright, truth, eps=1e-7),
        positive * binary_cross_entropy_with_logits(output.centredness, target, reduction="none"),
        positive.float(),
        target,
    ]
    return torch.stack(by_anchor).sum(dim=1)
