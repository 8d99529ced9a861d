"""The probability that a proposal is an object of each class, from its descriptor, score, size and neighbours.

`docs/method.md` has the formula.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad
from torchvision.ops import box_area

from gipl.config.refine import RefinerSettings
from gipl.nn.tensors import intersections
from gipl.refine.look_alikes import resemblance
from gipl.refine.ridge import fit_ridge, kernel

CLASS_FLOOR, OBJECT_FLOOR = 0.05, 0.015  # added to a response before its logarithm is taken
MIN_OBJECTNESS = 0.03  # below this, a training proposal counts as background, of which a sample is enough
GIVEN_SIZE_WEIGHT, PRIOR_SPREAD = 3, 0.5  # in the mean and the spread of a class's log size

Terms = dict[str, Tensor]  # each under the name of the setting that weighs it


@dataclass(frozen=True)
class Described:
    """The proposals of one image."""

    boxes: Tensor  # N x 4, as fractions of the image
    logits: Tensor  # N x classes: the detector's
    descriptors: Tensor  # N x 4 x width


@dataclass(frozen=True)
class Example:
    """A training image. Its given boxes come first, and have one-hot `labels`. The others' are probabilities."""

    proposals: Described
    labels: Tensor  # N x classes
    given: int
    photo: str  # tiles of one photo have its name in common, and may show the same object
    is_complete: bool = False


@dataclass(frozen=True)
class Calibration:
    """What the count is calibrated on."""

    responses: Tensor  # to each training proposal, with its own image left out
    objects: Tensor  # the estimated number of each class in the training images


@dataclass(frozen=True)
class Classifier:
    """Holds only tensors, so that it is saved as they are."""

    mean: Tensor  # of the descriptors
    basis: Tensor  # the training vectors of the kernel ridge regression, in float16
    coefficients: Tensor
    known: Tensor  # whether each class has a given box
    logit_shift: Tensor
    size: Tensor  # each class's mean log size
    size_spread: Tensor
    offsets: Tensor  # added to each class's log odds, so that `min_score` keeps about as many boxes as there are

    @classmethod
    def fit(cls, examples: Sequence[Example], logit_shift: Tensor, settings: RefinerSettings, seed: int) -> Self:
        classifier, calibration = cls.fit_uncalibrated(examples, logit_shift, settings, seed)
        return classifier.calibrated(examples, calibration, settings)

    @classmethod
    def fit_uncalibrated(
        cls, examples: Sequence[Example], logit_shift: Tensor, settings: RefinerSettings, seed: int
    ) -> tuple[Self, Calibration]:
        boxes, logits, descriptors = map(
            torch.cat, zip(*(vars(one.proposals).values() for one in examples), strict=True)
        )
        labels = torch.cat([one.labels for one in examples])
        is_given = torch.cat([torch.arange(len(one.labels)) < one.given for one in examples])
        images = torch.cat([torch.full([len(one.labels)], number) for number, one in enumerate(examples)])
        names = [one.photo for one in examples]
        photos = torch.tensor([names.index(name) for name in names])[images]
        mean, known = descriptors.mean(dim=0, dtype=torch.float32), labels[is_given].any(dim=0)

        # The detector says how likely a proposal is to be an object. Its class follows mostly from the prototypes,
        # each of which is the mean direction of a class's given boxes.
        vectors = _unit_vectors(descriptors, mean, settings.prototype_parts)
        prototypes = normalize(labels[is_given].T @ vectors[is_given])
        similarity, objectness = vectors @ prototypes.T, labels.sum(dim=1, keepdim=True)
        guess = settings.guess_score_weight * logits + settings.guess_prototype_weight * similarity
        targets = torch.where(is_given[:, None], labels, objectness * guess.masked_fill(~known, -torch.inf).softmax(1))

        vectors = _unit_vectors(descriptors, mean, settings.kernel_parts).half().float()
        targets = targets * resemblance(vectors, targets, is_given, photos, settings)
        labels = labels * targets.sum(dim=1, keepdim=True) / objectness.clamp(min=1e-12)
        objectness = labels.sum(dim=1, keepdim=True)
        chosen = _sample(labels, is_given, settings, seed)
        penalties = settings.ridge / torch.where(is_given, settings.given_weight, 1.0)
        coefficients, held_out = fit_ridge(vectors, targets, penalties, images, chosen, settings.kernel_gamma)

        weights, sizes = targets * torch.where(is_given[:, None], GIVEN_SIZE_WEIGHT, objectness), _log_sizes(boxes)
        counts = weights.sum(dim=0)
        size = (weights * sizes).sum(dim=0) / counts.clamp(min=1e-6)
        classifier = cls(
            mean=mean,
            basis=vectors[chosen].half(),
            coefficients=coefficients,
            known=known,
            logit_shift=logit_shift,
            size=size,
            size_spread=(((weights * (sizes - size).square()).sum(dim=0) + PRIOR_SPREAD**2) / (counts + 1)).sqrt(),
            offsets=torch.zeros(len(known)),
        )
        objects = labels[is_given].sum(dim=0) + settings.count_factor * labels[~is_given].sum(dim=0)
        return classifier, Calibration(held_out, objects)

    def calibrated(self, examples: Sequence[Example], calibration: Calibration, settings: RefinerSettings) -> Self:
        """Move each class's log odds towards where `min_score` passes as many training proposals as it has objects."""
        responses, objects = calibration.responses.split([len(one.labels) for one in examples]), calibration.objects
        found = [self.probabilities(one.proposals, settings, own) for one, own in zip(examples, responses, strict=True)]
        log_odds = torch.cat(found).logit(eps=1e-4)

        def shortfall(values: Tensor, count: Tensor) -> Tensor:
            best_first = pad(values.flatten().sort(descending=True).values, (0, 1), value=float(values.min()))
            last = int(count.round().clamp(1, values.numel()))
            return torch.tensor(settings.min_score).logit() - best_first[last - 1 : last + 1].mean()

        # A class with few objects leans on the others, and a support set of few images on the formula.
        overall = shortfall(log_odds, objects.sum())
        own = torch.stack([shortfall(values, count) for values, count in zip(log_odds.T, objects, strict=True)])
        offsets = overall.lerp(own, objects / (objects + settings.prior_objects).clamp(min=1e-6))
        # The number of objects in a complete image is known, and no estimate.
        complete = sum(one.is_complete for one in examples) / len(examples)
        weight = settings.count_weight + complete * (1 - settings.count_weight)
        return replace(self, offsets=weight * len(examples) / (len(examples) + 1) * offsets)

    def terms(
        self, found: Described, settings: RefinerSettings, responses: Tensor | None = None
    ) -> tuple[Terms, Terms]:
        """The terms of the class's logit, each N x classes, and those of the log odds of being an object, each N."""
        if responses is None:
            vectors = _unit_vectors(found.descriptors, self.mean, settings.kernel_parts)
            responses = kernel(vectors, self.basis.float(), settings.kernel_gamma) @ self.coefficients
        of_class = {
            "class_score_weight": found.logits,
            "class_response_weight": (responses.clamp(min=0) + CLASS_FLOOR).log(),
        }
        classes = self.class_probabilities(of_class, settings)
        misfit = (((_log_sizes(found.boxes) - self.size) / self.size_spread).square() / 2).log1p()
        of_object = {
            "score_weight": found.logits.amax(dim=1) + self.logit_shift,
            "response_weight": (responses.sum(dim=1).clamp(min=0) + OBJECT_FLOOR).log(),
            "size_weight": (classes * misfit).sum(dim=1),
            "bias": torch.ones(responses.shape[0]),
        }
        # A box inside a better one is likely to be a part of that object, such as a fin or a wheel.
        alone, areas = weighted(of_object, settings), box_area(found.boxes).clamp(min=1e-12)
        shared = intersections(found.boxes, found.boxes) * (alone > alone[:, None]) * alone.sigmoid()
        of_object["fragment_weight"] = shared.amax(dim=1) / areas
        return of_class, of_object

    def class_probabilities(self, of_class: Terms, settings: RefinerSettings) -> Tensor:
        return weighted(of_class, settings).masked_fill(~self.known, -torch.inf).softmax(dim=1)

    def probabilities(self, found: Described, settings: RefinerSettings, responses: Tensor | None = None) -> Tensor:
        """N x classes. A class that has no given box keeps the detector's score, which rests on its name."""
        of_class, of_object = self.terms(found, settings, responses)
        joint = weighted(of_object, settings).sigmoid()[:, None] * self.class_probabilities(of_class, settings)
        return torch.where(self.known, joint.logit(eps=1e-7) + self.offsets, found.logits).sigmoid()


def weighted(terms: Terms, settings: RefinerSettings) -> Tensor:
    return torch.stack([getattr(settings, name) * term for name, term in terms.items()]).sum(dim=0)


def _unit_vectors(descriptors: Tensor, mean: Tensor, parts: Sequence[float]) -> Tensor:
    return normalize((normalize(descriptors - mean, dim=2) * torch.tensor(parts)[:, None]).flatten(1))


def _log_sizes(boxes: Tensor) -> Tensor:
    return box_area(boxes).clamp(min=1e-12).log()[:, None] / 2


def _sample(labels: Tensor, is_given: Tensor, settings: RefinerSettings, seed: int) -> Tensor:
    """The rows that the regression is fitted on. Its cost grows with the cube of their number."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    given, others = order[is_given[order]], order[~is_given[order]]
    turns = (labels[given].cumsum(dim=0) * labels[given]).sum(dim=1)  # so that a rare class keeps all its boxes
    is_likely = labels[others].sum(dim=1) > MIN_OBJECTNESS
    objects = torch.cat([given[turns.argsort(stable=True)], others[is_likely]])
    return torch.cat([objects[: settings.max_objects], others[~is_likely][: settings.max_background]]).sort().values
