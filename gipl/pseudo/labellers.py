"""The two ways to label the support images. Each call starts again from the given boxes."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

import torch

from gipl.data.records import Images
from gipl.detectors.tensors import Candidates, corners_of
from gipl.detectors.views import View, Viewer
from gipl.pseudo.odds import Odds
from gipl.pseudo.proposals import Proposals, best_match, propose, voted
from gipl.pseudo.selection import accept_or_ignore, algorithm_1, lines, trust_full_labels
from gipl.terminal import track

# Probabilities. A false pseudo box costs more than a missed one, which the loss mostly ignores.
SURE = 0.6
LEAST = 0.2  # to which that line may come down
DOUBT = 0.06
PROMISED = 0.23  # the highest line in a generated image: it holds objects, and no given box that shares their light


class FixedThreshold:
    """`threshold=paper`."""

    def __init__(self, given: Images, viewer: Viewer, score: float, nms: float) -> None:
        self.given, self.viewer, self.score, self.nms = given, viewer, score, nms

    def __call__(self, title: str) -> Images:
        return tuple(
            algorithm_1(image, self.viewer.candidates(image, View()), self.score, self.nms)
            for image in track(self.given, title)
        )


class SelfCalibrating:
    """`threshold=auto`: each proposal's probability of being an object decides.

    Later rounds average it with the first round's, so that the detector cannot talk itself into ever more boxes.
    """

    def __init__(
        self,
        given: Images,
        supported: int,
        viewer: Viewer,
        views: Sequence[View],
        nms: float,
        anchors: list[Candidates],
        promised: Container[int] = (),
    ) -> None:
        self.given, self.viewer, self.views, self.nms = given, viewer, views, nms
        self.supported = supported  # the images after these are the pool, or generated
        self.anchors = anchors  # the caller's own list, which it keeps in its checkpoints
        self.promised = promised  # the images that were made to show the classes

    def __call__(self, title: str) -> Images:
        found = list(self._likely(title))
        if self.anchors:
            found = [_averaged(*pair) for pair in zip(found, self.anchors, strict=True)]
        else:
            self.anchors.extend(found)
        sure = lines(torch.cat([own.scores for own in found]), SURE, LEAST)
        labelled = tuple(
            accept_or_ignore(image, own, sure.clamp(max=PROMISED) if index in self.promised else sure, DOUBT, self.nms)
            for index, (image, own) in enumerate(zip(self.given, found, strict=True))
        )
        return *trust_full_labels(labelled[: self.supported]), *labelled[self.supported :]

    def study(self, title: str) -> tuple[Odds, list[Proposals]]:
        """One pass over the images: what the given boxes say of their classes, and each image's proposals."""
        at_given, proposals = [], []
        for image in track(self.given, title):
            views = [self.viewer.candidates(image, view) for view in self.views]
            at_given.append(voted(corners_of(image.objects), views))
            proposals.append(propose(image, views, self.nms))
        # A copy of a given box in a composed scene tells nothing new.
        return Odds(self.given[: self.supported], at_given[: self.supported]), proposals

    def _likely(self, title: str) -> Iterator[Candidates]:
        odds, proposals = self.study(title)
        for image, own in zip(self.given, proposals, strict=True):
            found = Candidates(own.boxes, odds.probabilities(image, own), torch.empty(len(own.boxes), 0))
            yield found.rows(found.scores.sum(dim=1) >= DOUBT / 10)


def _averaged(found: Candidates, anchor: Candidates) -> Candidates:
    return replace(found, scores=(found.scores + best_match(found.boxes, anchor)) / 2)
