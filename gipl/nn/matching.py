"""Matching predictions to objects. All the images and decoder layers of a batch cost one wait for the GPU."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import logsigmoid
from torchvision.ops import box_convert, generalized_box_iou

from gipl.nn.batches import to_device, to_host
from gipl.nn.tensors import Example

WEIGHTS = {"class": 2.0, "l1": 5.0, "giou": 2.0}  # of the loss and of the matching cost
ALPHA, GAMMA = 0.25, 2.0


def class_cost(logits: Tensor) -> Tensor:
    """How much more focal loss each output has as an object than as background."""
    as_object = -ALPHA * (-logits).sigmoid() ** GAMMA * logsigmoid(logits)
    return as_object + (1 - ALPHA) * logits.sigmoid() ** GAMMA * logsigmoid(-logits)


class Matcher:
    """DETR's Hungarian matching. Objects beyond the number of predictions go unmatched."""

    one_to_one = True
    l1_format = "cxcywh"  # the form of a box in the L1 cost and loss

    def __call__(self, costs: Tensor, boxes: Tensor, batch: Sequence[Example]) -> Tensor:
        """4 x matches: the layer, image and query of each, and its object, counted through the whole batch.

        `costs` is layers x images x queries x classes, and `boxes` has the same first three axes.
        """
        labelled = [at for at, example in enumerate(batch) if len(example.labels)]
        tables = to_host([self.table(costs[:, at], boxes[:, at], batch[at]) for at in labelled])
        starts, found = [0, *accumulate(len(example.labels) for example in batch)], [np.zeros((4, 0), np.int64)]
        for at, layers in zip(labelled, tables, strict=True):
            for layer, table in enumerate(layers.numpy()):
                queries, objects = self.solve(table)
                found.append(np.stack(np.broadcast_arrays(layer, at, queries, starts[at] + objects)))
        return to_device(torch.from_numpy(np.concatenate(found, axis=1)), boxes.device)

    def cost(self, costs: Tensor, boxes: Tensor, example: Example) -> Tensor:
        """Predictions x objects."""
        own, true = (box_convert(corners, "xyxy", self.l1_format) for corners in (boxes, example.boxes))
        return (
            WEIGHTS["class"] * costs[:, example.labels]
            + WEIGHTS["l1"] * torch.cdist(own, true, p=1)
            - WEIGHTS["giou"] * generalized_box_iou(boxes, example.boxes)
        )

    def table(self, costs: Tensor, boxes: Tensor, example: Example) -> Tensor:
        """The work on the device: what `solve` needs for each layer of one image."""
        # A diverged model is reported by its loss, which says more than the solver would.
        cost = self.cost(costs.flatten(0, 1), boxes.flatten(0, 1), example).nan_to_num(0, 0, 0)
        return cost.unflatten(0, boxes.shape[:2])

    def solve(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The work on the host: the indices of one layer's matched predictions, and of their objects."""
        return linear_sum_assignment(table)
