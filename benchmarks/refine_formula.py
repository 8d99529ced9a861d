"""Fitting the weights of the second stage's formula, and scoring them, on proposals that are described once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torchvision.ops import box_iou

from gipl.config.refine import RefinerSettings
from gipl.data.records import Image, Images
from gipl.evaluation.coco_scores import coco_scores
from gipl.nn.tensors import Candidates, corners_of, labels_of
from gipl.refine.box_style import BoxStyle
from gipl.refine.classifier import Calibration, Classifier, Described, Example


@dataclass(frozen=True)
class Draw:
    dataset: str
    one_shot: bool
    weight: float  # in the fit
    classes: tuple[str, ...]
    examples: Sequence[Example]
    logit_shift: Tensor
    style: BoxStyle
    images: Images  # for validation, with their true boxes
    proposals: Sequence[Described]
    outlines: Sequence[Tensor]  # the segmenter's box for each proposal, in pixels


Fitted = tuple[Classifier, Calibration]  # before it is calibrated


def _in_pixels(found: Described, image: Image) -> Tensor:
    return found.boxes * torch.tensor([image.width, image.height] * 2)


def _true_classes(found: Described, image: Image) -> Tensor:
    """Each true box goes to the proposal that overlaps it most. The other proposals get -1."""
    overlaps, rows = box_iou(corners_of(image.objects), _in_pixels(found, image)).max(dim=1)
    return torch.full([len(found.boxes)], -1).index_put(
        [rows[overlaps >= 0.5]], labels_of(image.objects)[overlaps >= 0.5]
    )


def design(draw: Draw, classifier: Classifier, settings: RefinerSettings) -> tuple[dict[str, Tensor], Tensor]:
    """Every term for every validation proposal, and the proposals' true classes."""
    rows = [
        of_class | of_object for found in draw.proposals for of_class, of_object in [classifier.terms(found, settings)]
    ]
    truth = torch.cat(list(map(_true_classes, draw.proposals, draw.images)))
    return {name: torch.cat([row[name] for row in rows]) for name in rows[0]}, truth


def fit_weights(
    designs: Sequence[tuple[dict[str, Tensor], Tensor]], weights: Sequence[float], without: Sequence[str]
) -> dict[str, float]:
    """Maximum likelihood, in which a draw counts by its weight and not by its objects. Terms `without` stay at 0."""
    terms = designs[0][0]
    fitted = dict.fromkeys(terms, 0.0)
    for is_class in (True, False):
        names = [name for name in terms if name.startswith("class_") == is_class and name not in without]
        rows = [(torch.stack([own[name] for name in names], dim=-1), truth) for own, truth in designs]
        values = torch.zeros(len(names), requires_grad=True)
        optimizer = torch.optim.LBFGS([values], max_iter=40, line_search_fn="strong_wolfe")

        def loss(rows: Any = rows, values: Tensor = values, is_class: bool = is_class) -> Tensor:
            total, values.grad = 0.002 * values.square().sum(), None
            for (features, truth), weight in zip(rows, weights, strict=True):
                is_object = truth >= 0
                if is_class:
                    summed = cross_entropy(features[is_object] @ values, truth[is_object], reduction="sum")
                else:
                    summed = binary_cross_entropy_with_logits(features @ values, is_object.float(), reduction="sum")
                total = total + weight * summed / is_object.sum()
            total.backward()
            return total

        with torch.enable_grad():
            optimizer.step(loss)
        fitted |= dict(zip(names, values.tolist(), strict=True))
    return fitted


def scores(draw: Draw, fitted: Fitted, settings: RefinerSettings) -> dict[str, Any]:
    classifier, found = fitted[0].calibrated(draw.examples, fitted[1], settings), []
    for image, proposals, outlines in zip(draw.images, draw.proposals, draw.outlines, strict=True):
        boxes, probabilities = _in_pixels(proposals, image), classifier.probabilities(proposals, settings)
        best, labels = probabilities.max(dim=1)
        boxes = torch.where(best[:, None] >= settings.tighten_from, draw.style.tighten(boxes, outlines, labels), boxes)
        found.append(replace(image, boxes=Candidates(boxes, probabilities, boxes).detections(0.5, 100)))
    return coco_scores(draw.images, tuple(found), draw.classes, 100, settings.min_score)
