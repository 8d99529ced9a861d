"""The loss of a detector that predicts a set: one prediction per object, by Hungarian matching. All in float32."""

from collections.abc import Sequence

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import logsigmoid
from torchvision.ops import box_convert, generalized_box_iou, generalized_box_iou_loss, sigmoid_focal_loss

from gipl.detectors.tensors import Example, mostly_inside

WEIGHTS = {"class": 2.0, "l1": 5.0, "giou": 2.0}  # of the loss and of the matching cost
ALPHA, GAMMA = 0.25, 2.0


def _centred(boxes: Tensor) -> Tensor:
    return box_convert(boxes, "xyxy", "cxcywh")


@torch.no_grad()
def match(logits: Tensor, boxes: Tensor, true_boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The indices of the matched predictions, and of their objects. Objects beyond the predictions go unmatched."""
    logits = logits[:, labels]
    as_object = -ALPHA * (-logits).sigmoid() ** GAMMA * logsigmoid(logits)
    as_background = -(1 - ALPHA) * logits.sigmoid() ** GAMMA * logsigmoid(-logits)
    cost = (
        WEIGHTS["class"] * (as_object - as_background)
        + WEIGHTS["l1"] * torch.cdist(_centred(boxes), _centred(true_boxes), p=1)
        - WEIGHTS["giou"] * generalized_box_iou(boxes, true_boxes)
    )
    # A diverged model is reported by its loss, which says more than the solver would.
    rows, columns = linear_sum_assignment(cost.nan_to_num(0, 0, 0).cpu().numpy())
    return torch.as_tensor(rows, device=boxes.device), torch.as_tensor(columns, device=boxes.device)


def set_loss(logits: Sequence[Tensor], boxes: Sequence[Tensor], batch: Sequence[Example]) -> dict[str, Tensor]:
    """Weighted focal, L1 and GIoU terms per matched object, from each image's N x C logits and N x 4 xyxy boxes."""
    terms: dict[str, list[Tensor]] = {name: [] for name in WEIGHTS}
    matched = 0
    for image_logits, image_boxes, example in zip(logits, boxes, batch, strict=True):
        image_logits, image_boxes = image_logits.float(), image_boxes.float()
        true_boxes, labels, ignored = (
            t.to(image_boxes.device) for t in (example.boxes, example.labels, example.ignored)
        )
        rows, columns = match(image_logits, image_boxes, true_boxes, labels)
        matched += len(rows)

        targets = torch.zeros_like(image_logits)
        targets[rows, labels[columns]] = 1
        taught = ~mostly_inside(image_boxes.detach().clamp(0, 1), ignored)
        taught[rows] = True
        terms["class"].append(sigmoid_focal_loss(image_logits[taught], targets[taught], ALPHA, GAMMA, "sum"))
        terms["l1"].append((_centred(image_boxes[rows]) - _centred(true_boxes[columns])).abs().sum())
        terms["giou"].append(generalized_box_iou_loss(image_boxes[rows], true_boxes[columns], "sum"))
    return {name: WEIGHTS[name] * torch.stack(values).sum() / max(matched, 1) for name, values in terms.items()}
