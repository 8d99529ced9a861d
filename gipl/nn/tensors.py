"""The tensors that go into a detector and come out of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_area, nms

from gipl.data.records import Box
from gipl.nn.batches import to_device

# Suppression looks at this many of the best candidate-class pairs for each box that it may keep.
PAIRS_PER_DETECTION = 10


@dataclass
class Example:
    """One training image. Its boxes are xyxy, as fractions of its width and height."""

    pixels: Tensor  # uint8, 3 x H x W, at the detector's input size
    boxes: Tensor
    labels: Tensor
    ignored: Tensor  # regions in which the loss ignores unmatched predictions
    ignore_top: float = 0  # the share of the predictions, those that score highest, that the loss also ignores
    ignored_classes: tuple[int, ...] = ()  # nobody has labelled these, so no prediction is penalised for them

    @property
    def size(self) -> tuple[int, int]:
        """The height and width."""
        return self.pixels.shape[1], self.pixels.shape[2]

    def on(self, device: torch.device) -> "Example":
        """A copy with its labels on that device. The pixels stay, since their features may be cached."""
        boxes, labels, ignored = (to_device(own, device) for own in (self.boxes, self.labels, self.ignored))
        return replace(self, boxes=boxes, labels=labels, ignored=ignored)

    def pin_memory(self) -> "Example":
        """A DataLoader calls this, so that the pixels can be copied to a GPU while it works."""
        return replace(self, pixels=self.pixels.pin_memory())


@dataclass
class Candidates:
    """Everything that a detector proposes for one image, before any threshold or suppression.

    As the output of `forward`, each tensor has one more axis in front, for the images of the batch.
    """

    boxes: Tensor  # N x 4, xyxy
    scores: Tensor  # N x classes, from 0 to 1
    embeddings: Tensor  # N x D: what the class layers see of each box
    reported: Tensor | None = None  # N x classes: the pairs that may be detections, where the detector has a rule
    unclipped: Tensor | None = None  # the boxes that suppression compares, if not `boxes`

    @classmethod
    def stacked(cls, images: Sequence["Candidates"]) -> "Candidates":
        parts = (name for name, part in vars(images[0]).items() if part is not None)
        return cls(**{name: torch.stack([getattr(one, name) for one in images]) for name in parts})

    def of_image(self, index: int) -> "Candidates":
        return replace(self, **{name: part[index] for name, part in vars(self).items() if part is not None})

    def rows(self, kept: Tensor) -> "Candidates":
        return replace(self, **{name: part[kept] for name, part in vars(self).items() if part is not None})

    def cpu(self) -> "Candidates":
        return replace(self, **{name: part.cpu() for name, part in vars(self).items() if part is not None})

    def detections(self, nms: float, max_detections: int, uncapped_from: float = math.inf) -> tuple[Box, ...]:
        return as_records(*self.best(nms, max_detections, uncapped_from))

    def best(self, nms: float, max_detections: int, uncapped_from: float) -> tuple[Tensor, Tensor, Tensor]:
        """The boxes, labels and scores after class-wise NMS, best first. From `uncapped_from`, the cap gives way."""
        classes = self.scores.shape[1]
        scores = self.scores if self.reported is None else self.scores * self.reported
        scores, order = scores.flatten().sort(descending=True, stable=True)
        is_uncapped = scores >= uncapped_from - 1e-6  # a record's score is rounded
        is_wanted = is_uncapped | _first(scores, max_detections * PAIRS_PER_DETECTION) | (self.reported is not None)
        wanted = (is_wanted & (scores > 0)).nonzero()[:, 0]
        scores, rows, labels = scores[wanted], order[wanted] // classes, order[wanted] % classes
        compared = self.boxes if self.unclipped is None else self.unclipped
        # The classes are separated by shifting their boxes, which works only without negative corners.
        kept = _class_wise_nms(compared[rows] - compared.min().clamp(max=0), scores, labels, nms).sort().values
        kept = kept[(is_uncapped[kept] | _first(kept, max_detections)).nonzero()[:, 0]]
        return self.boxes[rows[kept]], labels[kept], scores[kept]


def _first(values: Tensor, count: int) -> Tensor:
    return torch.arange(values.shape[0], device=values.device) < count


def _class_wise_nms(boxes: Tensor, scores: Tensor, labels: Tensor, iou: float) -> Tensor:
    if torch.compiler.is_exporting():  # batched_nms chooses its way by the number of boxes, which is then unknown
        return nms(boxes + labels[:, None] * (boxes.max() + 1), scores, iou)
    return batched_nms(boxes, scores, labels, iou)


torch.export.register_dataclass(Candidates, serialized_type_name="gipl.Candidates")


def as_records(boxes: Tensor, labels: Tensor, scores: Tensor, ignore: bool = False) -> tuple[Box, ...]:
    corners = boxes.cpu().double().round(decimals=2).tolist()
    return tuple(
        Box((left, top, right, bottom), label, ignore, "pseudo", float(f"{score:.7g}"))
        for (left, top, right, bottom), label, score in zip(corners, labels.tolist(), scores.tolist(), strict=True)
    )


def corners_of(boxes: tuple[Box, ...]) -> Tensor:
    return torch.tensor([box.xyxy for box in boxes], dtype=torch.float32).reshape(-1, 4)


def labels_of(boxes: tuple[Box, ...]) -> Tensor:
    return torch.tensor([box.label for box in boxes], dtype=torch.long)


def sides_of(boxes: Tensor) -> Tensor:
    """Each box's width and height."""
    return boxes[:, 2:] - boxes[:, :2]


def around(boxes: Tensor, sides: Tensor) -> Tensor:
    """Boxes of these widths and heights, with the same centres."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return torch.cat([centres - sides / 2, centres + sides / 2], dim=1)


def mostly_inside(boxes: Tensor, regions: Tensor) -> Tensor:
    """Whether more than half of each box lies in one of the regions."""
    return (intersections(boxes, regions) > box_area(boxes)[:, None] / 2).any(dim=1)


def intersections(first: Tensor, second: Tensor) -> Tensor:
    """The area shared by each pair of boxes."""
    sides = torch.minimum(first[:, None, 2:], second[:, 2:]) - torch.maximum(first[:, None, :2], second[:, :2])
    return sides.clamp(min=0).prod(dim=-1)
