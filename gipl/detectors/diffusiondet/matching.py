"""Dynamic matching: an object takes more predictions the better they fit it. Boxes are xyxy fractions."""

import torch
from torch import Tensor
from torchvision.ops import box_iou, generalized_box_iou

from gipl.nn.set_loss import WEIGHTS

MOST_CLAIMS = 5
NEAR = 2.5  # in an object's widths and heights, from its centre
OUTSIDE, FAR = 100, 10_000  # the penalties of a centre that is not in the object, and of one that is near none


def matching_cost(costs: Tensor, boxes: Tensor, true_boxes: Tensor, labels: Tensor) -> Tensor:
    centres, true_centres = ((corners[:, :2] + corners[:, 2:]) / 2 for corners in (boxes, true_boxes))
    reach = ((centres[:, None] - true_centres).abs() / (true_boxes[:, 2:] - true_boxes[:, :2])).amax(dim=-1)
    return (
        WEIGHTS["class"] * costs[:, labels]
        + WEIGHTS["l1"] * torch.cdist(boxes, true_boxes, p=1)
        - WEIGHTS["giou"] * generalized_box_iou(boxes, true_boxes)
        + OUTSIDE * (reach >= 0.5)
        + FAR * (reach >= NEAR).all(dim=1, keepdim=True)
    )


def match(costs: Tensor, boxes: Tensor, true_boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The indices of the matched predictions, and of their objects. Every object gets one, while any is free."""
    if not len(labels):
        return labels, labels
    cost = matching_cost(costs, boxes, true_boxes, labels).nan_to_num(0, 0, 0)
    most = min(MOST_CLAIMS, len(boxes))
    claims = box_iou(boxes, true_boxes).nan_to_num().topk(most, dim=0).values.sum(dim=0).long().clamp(min=1)
    cheapest = cost.topk(most, dim=0, largest=False).indices
    wanted = torch.arange(most, device=cost.device)[:, None] < claims
    claimed = torch.zeros_like(cost, dtype=torch.long).scatter_(0, cheapest, wanted.long())

    times = claimed.sum(dim=1)
    owner = torch.where(times > 1, cost.argmin(dim=1), claimed.argmax(dim=1)).masked_fill(times == 0, -1).cpu()
    # One at a time, so that no two take the same prediction.
    unserved = torch.bincount(owner + 1, minlength=len(labels) + 1)[1:] == 0
    waiting = unserved.nonzero()[: int((owner < 0).sum()), 0]
    for index, column in zip(waiting, cost.T[waiting.to(cost.device)].cpu(), strict=True):
        owner[column.masked_fill(owner >= 0, torch.inf).argmin()] = index
    rows = (owner >= 0).nonzero()[:, 0]
    return rows.to(cost.device), owner[rows].to(cost.device)
