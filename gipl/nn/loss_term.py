"""A term of the loss, before it is divided by the boxes of the whole batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gipl.nn.batches import to_device
from gipl.nn.tensors import Example


@dataclass(frozen=True)
class Term:
    """The division comes last, since other processes and accumulated parts hold the rest of the batch."""

    sums: Tensor  # weighted, and summed over the images; one for each decoder layer
    counts: Tensor | None = None  # what each is divided by; None is the number of true boxes
    max_boxes: int | None = None  # the most true boxes that count in one image

    def times(self, factor: float) -> "Term":
        return replace(self, sums=factor * self.sums)

    def count(self, batch: Sequence[Example]) -> Tensor:
        """Like `sums` in shape. Without `counts`, it needs only the labels, so `batch` may hold more images."""
        if self.counts is not None:
            return self.counts
        boxes = sum(len(example.labels[: self.max_boxes]) for example in batch)
        return to_device(torch.full(self.sums.shape, float(boxes)), self.sums.device)

    def over(self, counts: Tensor) -> Tensor:
        return (self.sums / counts.where(counts > 0, 1)).sum()


def joined_terms(parts: Sequence[dict[str, Term]]) -> dict[str, Term]:
    """The layers of several losses as those of one. All are divided by the same true boxes."""
    return {name: replace(term, sums=torch.cat([part[name].sums for part in parts])) for name, term in parts[0].items()}
