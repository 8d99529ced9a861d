"""The interface of every pseudo-labeller."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from gipl.data.records import Box, Images
from gipl.inference.views import Predictor
from gipl.nn.tensors import Candidates


@dataclass(frozen=True)
class Round:
    number: int  # from 1
    support_images: int  # the first so many images are the support set, and the others have no given box
    title: str  # for a progress bar
    # A labeller may keep boxes and scores here for its later rounds. Unlike its attributes, they survive a restart.
    memory: list[Candidates] = field(default_factory=list)


class Labeller(ABC):
    @abstractmethod
    def label(self, images: Images, predictor: Predictor, round: Round) -> Sequence[Sequence[Box]]:
        """For each image, the pseudo boxes to add to its given boxes, in its own pixels.

        A box with `ignore` set is a region that the loss treats as neither object nor background.
        """
