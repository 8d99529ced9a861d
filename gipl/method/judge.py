"""Judging which images are complete, where neither the settings nor the label files say. It takes no gradient steps."""

from typing import ClassVar

from gipl.config.method import CompletenessConfig, Proposing
from gipl.config.refine import RefinerSettings
from gipl.config.schema import Config
from gipl.method.stage import Fitted, Inputs, Stage


class Judgement(Fitted):
    name: ClassVar = "complete"

    parent: Stage  # a warm-up, which is safe whether or not the images are complete
    encoder: tuple[str, RefinerSettings] | None  # the second stage's weights, or None for the detector's own embeddings
    settings: CompletenessConfig
    proposing: Proposing


def judge(parent: Stage, inputs: Inputs, config: Config) -> Judgement:
    encoder = None
    if config.refines:  # with only the settings of the descriptors, so that the others share the trained detector
        sizes = RefinerSettings(crop_size=config.refine.crop_size, map_patches=config.refine.map_patches)
        encoder = inputs.refine_weights[0], sizes
    proposing = config.threshold.subset(Proposing)
    return Judgement(parent=parent, encoder=encoder, settings=config.completeness, proposing=proposing)
