"""The two built-in pseudo-labellers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch

from gipl.config.method import Calibration
from gipl.data.records import Images
from gipl.inference.views import Predictor
from gipl.nn.tensors import Candidates
from gipl.pseudo.base import Labeller, Round
from gipl.pseudo.calibrator import observe
from gipl.pseudo.proposals import best_match
from gipl.pseudo.selection import accept_or_ignore, accept_thresholds, algorithm_1, trust_full_labels
from gipl.store.labels import Labels
from gipl.terminal import track


@dataclass(frozen=True)
class FixedThreshold(Labeller):
    """`threshold=paper`: GiPL's Algorithm 1."""

    score: float
    nms: float
    match_iou: float

    def label(self, images: Images, predictor: Predictor, round: Round) -> Labels:
        return [
            algorithm_1(image, found, self.score, self.nms, self.match_iou)
            for image, [found] in zip(track(images, round.title), predictor.each(images), strict=True)
        ]


class Calibrated(Calibration, Labeller):
    """`threshold=auto`: each proposal's probability of being an object decides whether it becomes a box."""

    def label(
        self, images: Images, predictor: Predictor, round: Round, max_thresholds: Mapping[int, float] | None = None
    ) -> Labels:
        """`max_thresholds` caps the accept threshold in some images, by their index."""
        found = list(self._probabilities(images, predictor, round))
        if round.memory:  # averaging with the first round keeps the detector from reinforcing its own mistakes
            found = [self._averaged(*pair) for pair in zip(found, round.memory, strict=True)]
        else:
            round.memory.extend(found)
        thresholds = accept_thresholds(torch.cat([own.scores for own in found]), self)
        labels = [
            accept_or_ignore(image, own, thresholds.clamp(max=(max_thresholds or {}).get(index, 1)), self)
            for index, (image, own) in enumerate(zip(images, found, strict=True))
        ]
        if self.trust_full_labels:
            support = round.support_images
            labels[:support] = trust_full_labels(images[:support], labels[:support])
        return labels

    def _probabilities(self, images: Images, predictor: Predictor, round: Round) -> Iterator[Candidates]:
        calibrator, _, proposals = observe(images, round.support_images, predictor, self, round.title)
        for image, own in zip(images, proposals, strict=True):
            found = Candidates(own.boxes, calibrator.probabilities(image, own), torch.empty(len(own.boxes), 0))
            yield found.rows(found.scores.sum(dim=1) >= self.ignore_threshold / 10)

    def _averaged(self, found: Candidates, first_round: Candidates) -> Candidates:
        first, weight = best_match(found.boxes, first_round, self.match_iou), self.first_round_weight
        return replace(found, scores=(1 - weight) * found.scores + weight * first)
