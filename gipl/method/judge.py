"""Judging which images are complete, where neither the settings nor the label files say. It takes no gradient steps."""

from typing import Any, ClassVar

from gipl.config.method import CompletenessConfig, Proposing
from gipl.config.refine import RefinerSettings
from gipl.config.schema import Config
from gipl.method.stage import Inputs, Stage, Stored


class Judgement(Stored):
    name: ClassVar = "complete"

    parent: Stage  # a warm-up, which is safe whether or not the images are complete
    encoder: tuple[str, RefinerSettings] | None  # the second stage's weights, or None for the detector's own embeddings
    settings: CompletenessConfig
    proposing: Proposing

    def for_key(self) -> dict[str, Any]:
        return {**self.model_dump(mode="json", exclude={"parent"}), "name": self.name, "parent": self.parent.key}


def judge(parent: Stage, inputs: Inputs, config: Config) -> Judgement:
    encoder = None
    if config.refines:  # with only the settings of the descriptors, so that the others share the trained detector
        sizes = RefinerSettings(crop_size=config.refine.crop_size, map_patches=config.refine.map_patches)
        encoder = inputs.refine_weights[0], sizes
    proposing = config.threshold.subset(Proposing)
    return Judgement(parent=parent, encoder=encoder, settings=config.completeness, proposing=proposing)
