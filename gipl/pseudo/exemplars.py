"""Scoring candidates by their likeness to the given boxes, on a scale where a typical unseen object gets 1.

It needs only boxes, scores and embeddings, so it works with any detector.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.ops import box_area, box_iou

from gipl.data.records import Image, Images
from gipl.detectors.tensors import Candidates, corners_of

SAMPLE = 60_000  # about the most candidates that are held to learn what an ordinary one looks like
SHRINKAGE = 2.0  # added to each eigenvalue of their covariance, in mean eigenvalues
OWN_SCORE = 0.3  # the weight of the detector's own class score beside the likeness
LONE_IMAGE = 0.55  # with one image none can be held out, and another object scores about this share of an exemplar
NOT_GIVEN_HERE = 0.8  # the factor for a class that has no given box in the image
SIZE_SLACK = 0.3  # in log side length: this far from a given box's size is free, and it is the width of the fall-off
FLOOR = 2.0  # the lowest scale, in standard deviations, so that unlike exemplars do not let every candidate through


@dataclass
class _Exemplars:
    """The candidates that stand for the given boxes, one per box and view."""

    images: Tensor
    labels: Tensor
    embeddings: Tensor
    logits: Tensor  # of their own class
    sizes: Tensor  # of the given boxes


def _logits(found: Candidates) -> Tensor:
    return found.scores.logit(eps=1e-7)


def _sizes(boxes: Tensor) -> Tensor:
    return box_area(boxes).log() / 2


def _relative(boxes: Tensor, image: Image) -> Tensor:
    return boxes / torch.tensor([image.width, image.height] * 2)


def _exemplars(index: int, image: Image, found: Candidates) -> tuple[Tensor, ...]:
    boxes, labels = corners_of(image.objects), torch.tensor([box.label for box in image.objects])
    overlap = box_iou(found.boxes, boxes)
    # Of the candidates that fit the box, the detector's score breaks near ties.
    fits = overlap >= overlap.amax(dim=0).clamp(max=0.5)
    rows = (fits * overlap * found.scores[:, labels].clamp(min=1e-7) ** 0.2).argmax(dim=0)
    logits, sizes = _logits(found)[rows, labels], _sizes(_relative(boxes, image))
    return torch.full_like(labels, index), labels, found.embeddings[rows], logits, sizes


class Likeness:
    """Learns from one pass over the support images' views. It holds a bounded sample, not all their candidates."""

    def __init__(self, images: Images, views: Iterable[Sequence[Candidates]]) -> None:
        self.images = images
        exemplars, embeddings, logits = [], [], []
        dice = torch.Generator().manual_seed(0)
        for index, (image, candidates) in enumerate(zip(images, views, strict=True)):
            for found in candidates:
                exemplars.append(_exemplars(index, image, found))
                rows = torch.randperm(len(found.boxes), generator=dice)[: 1 + SAMPLE // (len(images) * len(candidates))]
                embeddings.append(found.embeddings[rows])
                logits.append(_logits(found)[rows])
        sample = torch.cat(embeddings)
        self.logit_spread, self.logit_mean = torch.std_mean(torch.cat(logits), dim=0)

        # Whitening plays down the directions in which every candidate varies.
        self.centre = sample.mean(dim=0)
        variances, axes = torch.linalg.eigh(torch.cov(sample.T))
        self.whitening = axes * (variances + SHRINKAGE * variances.mean()).clamp(min=1e-12).rsqrt()
        sample = self._whitened(sample)
        self.mean, self.covariance = sample.mean(dim=0), torch.cov(sample.T)

        given = _Exemplars(*map(torch.cat, zip(*exemplars, strict=True)))
        self.given = replace(given, embeddings=self._whitened(given.embeddings))
        self.sums = torch.zeros(len(self.logit_mean), len(self.mean)).index_add(0, given.labels, self.given.embeddings)
        self.typical = {label: self._typical(label) for label in given.labels.unique().tolist()}

    def rescored(self, index: int, found: Candidates) -> Candidates:
        """Candidates of the support image `index`, scored by likeness. A class with no given box scores 0."""
        embeddings, logits = self._whitened(found.embeddings), _logits(found)
        sizes = _sizes(_relative(found.boxes, self.images[index]))
        scores = torch.zeros_like(found.scores)
        for label, typical in self.typical.items():
            of_class = self.given.labels == label
            # An image's own exemplar shares its light and scale, which tells much but also flatters: it counts half.
            directions = self.sums[label], self._without(index, label)
            likeness = torch.stack([self._score(embeddings, logits[:, label], label, way) for way in directions])
            size_gap = (sizes[:, None] - self.given.sizes[of_class]).abs().amin(dim=1)
            size_prior = torch.exp(-((size_gap / SIZE_SLACK - 1).clamp(min=0) ** 2) / 2)
            presence = 1 if (self.given.images[of_class] == index).any() else NOT_GIVEN_HERE
            scores[:, label] = likeness.mean(dim=0).clamp(min=0) / typical * size_prior * presence
        return replace(found, scores=scores)

    def _whitened(self, embeddings: Tensor) -> Tensor:
        return normalize((embeddings - self.centre) @ self.whitening, dim=1)

    def _without(self, index: int, label: int) -> Tensor:
        """The direction of the class's exemplars from the other images, if there are any."""
        of_class = self.given.labels == label
        own = of_class & (self.given.images == index)
        return self.sums[label] if own.equal(of_class) else self.sums[label] - self.given.embeddings[own].sum(dim=0)

    def _score(self, embeddings: Tensor, logits: Tensor, label: int, direction: Tensor) -> Tensor:
        """In standard deviations above the ordinary candidate."""
        spread = (direction @ self.covariance @ direction).clamp(min=1e-12).sqrt()
        own_score = (logits - self.logit_mean[label]) / self.logit_spread[label].clamp(min=1e-6)
        return (embeddings - self.mean) @ direction / spread + OWN_SCORE * own_score

    def _typical(self, label: int) -> float:
        """The median score of the class's given boxes, each judged by the other images' exemplars."""
        given, scores = self.given, []
        for index in given.images[given.labels == label].unique().tolist():
            rows = (given.labels == label) & (given.images == index)
            scores.append(self._score(given.embeddings[rows], given.logits[rows], label, self._without(index, label)))
        typical = float(torch.cat(scores).median()) * (1 if len(scores) > 1 else LONE_IMAGE)
        return max(typical, FLOOR)
