"""The loss of a detector that predicts a set of boxes, each matched to one object or to none. All in float32."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torchvision.ops import box_area, box_convert, sigmoid_focal_loss

from gipl.nn.batches import to_device
from gipl.nn.loss_term import Term
from gipl.nn.matching import ALPHA, GAMMA, WEIGHTS, Matcher, class_cost
from gipl.nn.tensors import Example, mostly_inside


def is_ignored(logits: Tensor, boxes: Tensor, example: Example) -> Tensor:
    """Whether each of one image's predictions is left out of the loss, unless it is matched. Layers may come first."""
    in_region = mostly_inside(boxes.detach().flatten(0, -2).clamp(0, 1), example.ignored).view(boxes.shape[:-1])
    best = logits.detach().amax(dim=-1).topk(round(example.ignore_top * logits.shape[-2])).indices
    return in_region.scatter(-1, best, True)


def unlabelled_logits(example: Example, logits: Tensor, owned: Tensor | None) -> Tensor | None:
    """A mask of the logits of the example's `ignored_classes`, if it has any. `owned` is as in `set_loss`."""
    if not example.ignored_classes:
        return None
    classes = to_device(torch.tensor(example.ignored_classes), logits.device)
    return (one_hot(classes, logits.shape[-1]) if owned is None else owned[classes]).bool().any(dim=0)


def class_loss(logits: Tensor, targets: Tensor, ignored: Tensor, unlabelled: Tensor | None = None) -> Tensor:
    """Each prediction's focal loss. One without a target is background, unless it is `ignored`.

    The logits in the mask `unlabelled` are never pushed down.
    """
    losses = sigmoid_focal_loss(logits, targets, ALPHA, GAMMA)
    if unlabelled is not None:
        losses = losses.masked_fill(unlabelled & (targets == 0), 0)
    return losses.sum(dim=-1).masked_fill(ignored & (targets == 0).all(dim=-1), 0)


def giou_loss(boxes: Tensor, truth: Tensor, eps: float) -> Tensor:
    """For each pair of boxes. torchvision's version waits for the GPU."""
    overlap = (boxes[:, 2:].minimum(truth[:, 2:]) - boxes[:, :2].maximum(truth[:, :2])).clamp(min=0)
    hull = boxes[:, 2:].maximum(truth[:, 2:]) - boxes[:, :2].minimum(truth[:, :2])
    shared, enclosing = overlap[:, 0] * overlap[:, 1], hull[:, 0] * hull[:, 1]
    union = box_area(boxes) + box_area(truth) - shared
    return 1 - (shared / (union + eps) - (enclosing - union) / (enclosing + eps))


def set_loss(
    logits: Tensor, boxes: Tensor, batch: Sequence[Example], owned: Tensor | None = None, matcher: Matcher | None = None
) -> dict[str, Term]:
    """Weighted focal, L1 and GIoU terms, from logits and xyxy boxes with the axes layer (optional), image and query.

    There is a logit for each class, unless `owned`, which is classes x logits, says which logits each class owns.
    """
    logits, boxes = (one.float().reshape(-1, *one.shape[-3:]) for one in (logits, boxes))
    batch, matcher = [example.on(boxes.device) for example in batch], matcher or Matcher()
    with torch.no_grad():
        ignored = torch.stack([is_ignored(logits[:, at], boxes[:, at], one) for at, one in enumerate(batch)], dim=1)
        costs = class_cost(logits) if owned is None else class_cost(logits) @ owned.T / owned.sum(dim=1)
        layers, images, queries, objects = matcher(costs, boxes, batch)

    labels = torch.cat([example.labels for example in batch])[objects]
    pairs = boxes[layers, images, queries], torch.cat([example.boxes for example in batch])[objects]
    wanted = one_hot(labels, logits.shape[-1]).float() if owned is None else owned[labels]
    targets = torch.zeros_like(logits).index_put_((layers, images, queries), wanted)

    def by_layer(values: Tensor) -> Tensor:
        return values.new_zeros(len(logits)).index_add(0, layers, values)

    sums = {
        "class": class_loss(logits, targets, ignored, unlabelled_logits(batch[0], logits, owned)).sum(dim=(1, 2)),
        "l1": by_layer(torch.sub(*(box_convert(one, "xyxy", matcher.l1_format) for one in pairs)).abs().sum(dim=1)),
        "giou": by_layer(giou_loss(*pairs, eps=1e-12)),  # the boxes are fractions, and small
    }
    counts = None if matcher.one_to_one else by_layer(torch.ones_like(labels, dtype=torch.float32))
    return {name: Term(WEIGHTS[name] * values, counts, logits.shape[2]) for name, values in sums.items()}
