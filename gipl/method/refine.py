"""The second stage, which is fitted once the detector is trained. It takes no gradient steps."""

from typing import ClassVar

from gipl.config.method import Proposing
from gipl.config.refine import RefineConfig, RefinerSettings
from gipl.method.stage import Fitted, Inputs, Stage


class Refinement(Fitted):
    name: ClassVar = "refine"

    weights: tuple[str, ...]  # as in `Setup`: the encoder's and, if there is one, the segmenter's
    settings: RefinerSettings
    proposing: Proposing
    pool: str | None


def refine(parent: Stage, inputs: Inputs, settings: RefineConfig, labeller: Proposing) -> Refinement:
    return Refinement(
        parent=parent,
        weights=inputs.refine_weights,
        settings=settings.subset(RefinerSettings),
        proposing=labeller.subset(Proposing),
        pool=inputs.pool,
    )
