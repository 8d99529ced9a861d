"""The two ways to label the support images. Each call starts again from the given boxes."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

import torch

from gipl.data.records import Images
from gipl.detectors.tensors import Candidates
from gipl.detectors.views import View, Viewer
from gipl.pseudo.agreement import agreed, best_match
from gipl.pseudo.exemplars import Likeness
from gipl.pseudo.selection import accept_or_ignore, algorithm_1, trust_full_labels
from gipl.terminal import track

# Evidence is scaled so that a box at 1 becomes a pseudo box, and one from DOUBT to 1 is left out of the loss.
LIKE_ENOUGH = 0.85  # of a typical given box's likeness
SURE_ENOUGH = 0.35  # of the detector's score, once it has trained on pseudo boxes
DOUBT = 0.6
PROMISED = 0.57  # of LIKE_ENOUGH, in a generated image: it holds objects, and no given box that shares their light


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
    """`threshold=auto`: likeness to the given boxes in the first round, and then its mean with the detector's score.

    The first round's likeness is kept as an anchor, so that the detector cannot talk itself into ever more boxes.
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
        evidence: Iterable[Candidates]
        if self.anchors:
            pairs = zip(self._candidates(title), self.anchors, strict=True)
            evidence = (self._with_anchor(agreed(views), anchor) for views, anchor in pairs)
        else:
            self.anchors.extend(self._by_likeness(title))
            evidence = self.anchors
        images = zip(evidence, self.given, strict=True)
        labelled = tuple(accept_or_ignore(image, found, DOUBT, self.nms) for found, image in images)
        return *trust_full_labels(labelled[: self.supported]), *labelled[self.supported :]

    def _candidates(self, title: str) -> Iterator[list[Candidates]]:
        for image in track(self.given, title):
            yield [self.viewer.candidates(image, view) for view in self.views]

    def _by_likeness(self, title: str) -> Iterator[Candidates]:
        support = self.given[: self.supported]  # a copy of a given box in a composed scene is no new exemplar
        unlabelled = (replace(image, boxes=()) for image in self.given[self.supported :])
        likeness = Likeness((*support, *unlabelled), self._candidates("Studying the given boxes"))
        for index, views in enumerate(self._candidates(title)):
            found = agreed([likeness.rescored(index, view) for view in views])
            no_embeddings = torch.empty(len(found.boxes), 0)  # they are large, and an anchor is kept for every image
            line = LIKE_ENOUGH * (PROMISED if index in self.promised else 1)
            yield Candidates(found.boxes, found.scores / line, no_embeddings)

    @staticmethod
    def _with_anchor(found: Candidates, anchor: Candidates) -> Candidates:
        return replace(found, scores=(found.scores / SURE_ENOUGH + best_match(found.boxes, anchor)) / 2)
