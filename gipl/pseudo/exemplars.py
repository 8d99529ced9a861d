"""Scoring candidates by their likeness to the given boxes, on a scale where a typical unseen object gets 1.

It needs only boxes, scores and embeddings, so it works with any detector.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.ops import box_area, box_iou

from gipl.data.records import Image, Images
from gipl.detectors.tensors import Candidates, corners_of, labels_of

SAMPLE = 60_000  # about the most candidates that are held to learn what an ordinary one looks like
SHRINKAGE = 2.0  # added to each eigenvalue of their covariance, in mean eigenvalues
OWN_SCORE = 0.3  # the weight of the detector's own class score beside the likeness
LONE_IMAGE = 0.55  # with one image none can be held out, and another object scores about this share of an exemplar
NOT_GIVEN_HERE = 0.8  # the factor for a class that has no given box in the image
SIZE_SLACK = 0.3  # in log side length: this far from a given box's size is free, and it is the width of the fall-off
FLOOR = 2.0  # the lowest scale, in standard deviations, so that unlike exemplars do not let every candidate through


def _logits(found: Candidates) -> Tensor:
    return found.scores.logit(eps=1e-7)


def _sizes(boxes: Tensor, image: Image) -> Tensor:
    """Log side lengths, relative to the image."""
    return (box_area(boxes) / (image.width * image.height)).log() / 2


def _exemplars(image: Image, found: Candidates) -> Iterator[tuple[int, Tensor, Tensor]]:
    """For each class that is given in the image: the embeddings and logits of the candidates that fit its boxes."""
    labels = labels_of(image.objects)
    overlap = box_iou(found.boxes, corners_of(image.objects))
    # Of the candidates that fit a box, the detector's score breaks near ties.
    fits = overlap >= overlap.amax(dim=0).clamp(max=0.5)
    rows = (fits * overlap * found.scores[:, labels].clamp(min=1e-7) ** 0.2).argmax(dim=0)
    for label in labels.unique().tolist():
        yield label, found.embeddings[rows[labels == label]], _logits(found)[rows[labels == label], label]


class Likeness:
    """Learns from one pass over the support images' views. It holds a bounded sample, not all their candidates."""

    def __init__(self, images: Images, views: Iterable[Sequence[Candidates]]) -> None:
        self.images = images
        exemplars: dict[int, dict[int, list[tuple[Tensor, Tensor]]]] = {}  # by class, then by image
        sample, sample_logits = [], []
        dice = torch.Generator().manual_seed(0)
        for index, (image, candidates) in enumerate(zip(images, views, strict=True)):
            for found in candidates:
                for label, embeddings, logits in _exemplars(image, found):
                    exemplars.setdefault(label, {}).setdefault(index, []).append((embeddings, logits))
                rows = torch.randperm(len(found.boxes), generator=dice)[: 1 + SAMPLE // (len(images) * len(candidates))]
                sample.append(found.embeddings[rows])
                sample_logits.append(_logits(found)[rows])
        self._learn_the_ordinary(torch.cat(sample), torch.cat(sample_logits))

        # The direction of each class, and the share of it that each image gives.
        self.shares = {
            label: {index: self._whitened(torch.cat([e for e, _ in seen])).sum(dim=0) for index, seen in given.items()}
            for label, given in exemplars.items()
        }
        self.directions = {label: torch.stack([*shares.values()]).sum(dim=0) for label, shares in self.shares.items()}
        self.typical = {label: self._typical(label, given) for label, given in exemplars.items()}
        sizes = torch.cat([_sizes(corners_of(image.objects), image) for image in images]).round(decimals=2)
        labels = torch.tensor([box.label for image in images for box in image.objects])
        self.sizes = {label: sizes[labels == label].unique() for label in exemplars}

    def rescored(self, index: int, found: Candidates) -> Candidates:
        """Candidates of the support image `index`, scored by likeness. A class with no given box scores 0."""
        embeddings, logits = self._whitened(found.embeddings), _logits(found)
        sizes = _sizes(found.boxes, self.images[index])
        scores = torch.zeros_like(found.scores)
        for label, typical in self.typical.items():
            # An image's own exemplar shares its light and scale, which tells much but also flatters: it counts half.
            directions = self.directions[label], self._without(index, label)
            likeness = torch.stack([self._score(embeddings, logits[:, label], label, way) for way in directions])
            size_gap = (sizes[:, None] - self.sizes[label]).abs().amin(dim=1)
            size_prior = torch.exp(-((size_gap / SIZE_SLACK - 1).clamp(min=0) ** 2) / 2)
            presence = 1 if index in self.shares[label] else NOT_GIVEN_HERE
            scores[:, label] = likeness.mean(dim=0).clamp(min=0) / typical * size_prior * presence
        return replace(found, scores=scores)

    def _learn_the_ordinary(self, embeddings: Tensor, logits: Tensor) -> None:
        self.logit_spread, self.logit_mean = torch.std_mean(logits, dim=0)
        # Whitening plays down the directions in which every candidate varies.
        self.centre = embeddings.mean(dim=0)
        variances, axes = torch.linalg.eigh(torch.cov(embeddings.T))
        self.whitening = axes * (variances + SHRINKAGE * variances.mean()).clamp(min=1e-12).rsqrt()
        whitened = self._whitened(embeddings)
        self.mean, self.covariance = whitened.mean(dim=0), torch.cov(whitened.T)

    def _whitened(self, embeddings: Tensor) -> Tensor:
        return normalize((embeddings - self.centre) @ self.whitening, dim=1)

    def _without(self, index: int, label: int) -> Tensor:
        """The direction of the class's exemplars from the other images, if there are any."""
        shares = self.shares[label]
        return self.directions[label] - (shares.get(index, 0) if len(shares) > 1 else 0)

    def _score(self, embeddings: Tensor, logits: Tensor, label: int, direction: Tensor) -> Tensor:
        """In standard deviations above the ordinary candidate."""
        spread = (direction @ self.covariance @ direction).clamp(min=1e-12).sqrt()
        own_score = (logits - self.logit_mean[label]) / self.logit_spread[label].clamp(min=1e-6)
        return (embeddings - self.mean) @ direction / spread + OWN_SCORE * own_score

    def _typical(self, label: int, given: Mapping[int, list[tuple[Tensor, Tensor]]]) -> float:
        """The median score of the class's given boxes, each judged by the other images' exemplars."""
        scores = [
            self._score(self._whitened(embeddings), logits, label, self._without(index, label))
            for index, seen in given.items()
            for embeddings, logits in seen
        ]
        return max(FLOOR, float(torch.cat(scores).median()) * (1 if len(given) > 1 else LONE_IMAGE))
