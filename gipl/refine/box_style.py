"""How the labeller draws boxes, measured against the segmenter's outlines."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torchvision.ops import box_iou

from gipl.nn.tensors import sides_of

JITTER, COPIES = 0.06, 4  # each given box is shaken so often, by this share of its sides, for the segmenter to restore
PRIOR_MARGIN, PRIOR_ERROR = 0.02, 0.05  # as shares of a box's sides
PRIOR_BOXES = 2  # the number of given boxes that weighs as much as the prior
MAX_WEIGHT = 0.9  # it is halved where the segmenter misses the given boxes by `refine.outline_error`
OUTWARD = torch.tensor([-1.0, -1, 1, 1])


def jittered(boxes: Tensor, generator: torch.Generator) -> Tensor:
    return boxes + JITTER * torch.randn(boxes.shape, generator=generator).clamp(-2, 2) * _sides(boxes)


@dataclass(frozen=True)
class BoxStyle:
    """For each class: the margin that the labeller leaves around an outline, and how far to move a box towards that.

    A texture or a defect has no outline. The segmenter then fails to restore the given boxes, and the weight is low.
    """

    margins: Tensor
    weights: Tensor

    @classmethod
    def fit(cls, given: Tensor, outlines: Tensor, labels: Tensor, classes: int, outline_error: float) -> Self:
        """A row for each shaken copy of a given box. A class with few boxes leans on the others, and all on a prior."""

        def by_class(values: Tensor, prior: float) -> Tensor:
            def shrunk(own: Tensor, towards: Tensor) -> Tensor:
                boxes = len(own) / COPIES
                return (boxes * own.median() + PRIOR_BOXES * towards) / (boxes + PRIOR_BOXES) if boxes else towards

            overall = shrunk(values, torch.tensor(prior))
            return torch.stack([shrunk(values[labels == label], overall) for label in range(classes)])

        margins = by_class(OUTWARD * (given - outlines) / _sides(outlines), PRIOR_MARGIN)
        misses = (_with_margin(outlines, margins[labels]) - given) / _sides(given)
        errors = by_class(misses.square().mean(dim=1).sqrt(), PRIOR_ERROR)
        return cls(margins, MAX_WEIGHT / (1 + (errors / outline_error) ** 4))

    def tighten(self, boxes: Tensor, outlines: Tensor, labels: Tensor) -> Tensor:
        """An outline that overlaps its box by much less than half is of something else, and hardly moves it."""
        targets = _with_margin(outlines, self.margins[labels])
        is_same = (10 * (box_iou(boxes, targets).diagonal() - 0.4)).sigmoid()
        return boxes.lerp(targets, (self.weights[labels] * is_same)[:, None])


def _sides(boxes: Tensor) -> Tensor:
    return sides_of(boxes).clamp(min=1).repeat(1, 2)


def _with_margin(boxes: Tensor, margins: Tensor) -> Tensor:
    return boxes + margins.clamp(-0.25, 1.0)[:, None] * OUTWARD * _sides(boxes)
