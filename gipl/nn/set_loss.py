"""The loss of a detector that predicts a set of boxes, each matched to one object or to none. All in float32."""

from collections.abc import Callable, Sequence

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot
from torchvision.ops import box_convert, generalized_box_iou, generalized_box_iou_loss, sigmoid_focal_loss

from gipl.nn.tensors import Example, mostly_inside

WEIGHTS = {"class": 2.0, "l1": 5.0, "giou": 2.0}  # of the loss and of the matching cost
ALPHA, GAMMA = 0.25, 2.0

Terms = dict[str, Tensor]
Matcher = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def class_cost(logits: Tensor) -> Tensor:
    """How much more focal loss each output has as an object than as background."""
    as_object = -ALPHA * (-logits).sigmoid() ** GAMMA * logsigmoid(logits)
    return as_object + (1 - ALPHA) * logits.sigmoid() ** GAMMA * logsigmoid(-logits)


def hungarian(costs: Tensor, boxes: Tensor, true_boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The indices of the matched predictions, and of their objects. Objects beyond the predictions go unmatched."""
    centred, true_centred = (box_convert(corners, "xyxy", "cxcywh") for corners in (boxes, true_boxes))
    cost = (
        WEIGHTS["class"] * costs[:, labels]
        + WEIGHTS["l1"] * torch.cdist(centred, true_centred, p=1)
        - WEIGHTS["giou"] * generalized_box_iou(boxes, true_boxes)
    )
    # A diverged model is reported by its loss, which says more than the solver would.
    rows, columns = linear_sum_assignment(cost.nan_to_num(0, 0, 0).cpu().numpy())
    return torch.as_tensor(rows, device=boxes.device), torch.as_tensor(columns, device=boxes.device)


def class_loss(logits: Tensor, boxes: Tensor, rows: Tensor, wanted: Tensor, example: Example) -> Tensor:
    """The summed focal loss. The matched `rows` have the targets `wanted`. The others are background, or ignored."""
    targets = torch.zeros_like(logits)
    targets[rows] = wanted
    loss_mask = ~mostly_inside(boxes.detach().clamp(0, 1), example.ignored)
    loss_mask[logits.detach().amax(dim=1).topk(round(example.ignore_top * len(logits))).indices] = False
    loss_mask[rows] = True
    return sigmoid_focal_loss(logits[loss_mask], targets[loss_mask], ALPHA, GAMMA, "sum")


def set_loss(
    logits: Sequence[Tensor] | Tensor,
    boxes: Sequence[Tensor] | Tensor,
    batch: Sequence[Example],
    owned: Sequence[Tensor] | None = None,
    matcher: Matcher = hungarian,
    l1_of: str = "cxcywh",
) -> Terms:
    """Weighted focal, L1 and GIoU terms per match, from each image's logits and xyxy boxes.

    There is a logit for each class, unless `owned` says for each image which of its logits each class owns.
    """
    terms: dict[str, list[Tensor]] = {name: [] for name in WEIGHTS}
    matched = 0
    for index, (own_logits, own_boxes, example) in enumerate(zip(logits, boxes, batch, strict=True)):
        own_logits, own_boxes, example = own_logits.float(), own_boxes.float(), example.on(own_boxes.device)
        with torch.no_grad():
            costs = class_cost(own_logits)
            if owned:
                costs = costs @ owned[index].T / owned[index].sum(dim=1)
            rows, columns = matcher(costs, own_boxes, example.boxes, example.labels)
        matched += len(rows)

        labels, pairs = example.labels[columns], (own_boxes[rows], example.boxes[columns])
        wanted = owned[index][labels] if owned else one_hot(labels, own_logits.shape[1]).float()
        terms["class"].append(class_loss(own_logits, own_boxes, rows, wanted, example))
        terms["l1"].append(torch.sub(*(box_convert(corners, "xyxy", l1_of) for corners in pairs)).abs().sum())
        terms["giou"].append(generalized_box_iou_loss(*pairs, "sum", eps=1e-12))  # the boxes are fractions, and small
    return {name: WEIGHTS[name] * torch.stack(values).sum() / max(matched, 1) for name, values in terms.items()}


def over_layers(layers: Sequence[Terms], reduce: Callable[[Tensor], Tensor]) -> Terms:
    return {name: reduce(torch.stack([terms[name] for terms in layers])) for name in WEIGHTS}
