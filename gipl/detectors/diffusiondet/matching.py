"""Dynamic matching: an object takes more predictions the better they fit it. Boxes are xyxy fractions."""

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from gipl.nn.matching import Matcher
from gipl.nn.tensors import Example

MOST_CLAIMS = 5
NEAR = 2.5  # in an object's widths and heights, from its centre
OUTSIDE, FAR = 100, 10_000  # the penalties of a centre that is not in the object, and of one that is near none


class DynamicMatcher(Matcher):
    """Every object gets a prediction, while any is free."""

    one_to_one = False
    l1_format = "xyxy"

    def cost(self, costs: Tensor, boxes: Tensor, example: Example) -> Tensor:
        truth = example.boxes
        centres, true_centres = ((corners[:, :2] + corners[:, 2:]) / 2 for corners in (boxes, truth))
        reach = ((centres[:, None] - true_centres).abs() / (truth[:, 2:] - truth[:, :2])).amax(dim=-1)
        is_far = (reach >= NEAR).all(dim=1, keepdim=True)
        return super().cost(costs, boxes, example) + OUTSIDE * (reach >= 0.5) + FAR * is_far

    def table(self, costs: Tensor, boxes: Tensor, example: Example) -> Tensor:
        """The costs, and a last column with the object that has claimed each prediction, or -1."""
        cost, most = super().table(costs, boxes, example), min(MOST_CLAIMS, boxes.shape[1])
        overlaps = box_iou(boxes.flatten(0, 1), example.boxes).nan_to_num().view_as(cost)
        claims = overlaps.topk(most, dim=1).values.sum(dim=1, keepdim=True).long().clamp(min=1)
        cheapest = cost.topk(most, dim=1, largest=False).indices
        wanted = torch.arange(most, device=cost.device)[:, None] < claims
        claimed = torch.zeros_like(cost).scatter_(1, cheapest, wanted.float())
        times = claimed.sum(dim=2)
        owner = torch.where(times > 1, cost.argmin(dim=2), claimed.argmax(dim=2)).masked_fill(times == 0, -1)
        return torch.cat([cost, owner[..., None].float()], dim=2)

    def solve(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cost, owner = table[:, :-1], table[:, -1].astype(np.int64)
        # One at a time, so that no two take the same prediction.
        for unserved in np.setdiff1d(np.arange(cost.shape[1]), owner)[: (owner < 0).sum()]:
            owner[np.where(owner < 0, cost[:, unserved], np.inf).argmin()] = unserved
        return np.flatnonzero(owner >= 0), owner[owner >= 0]
