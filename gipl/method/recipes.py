"""From the settings to a recipe, which each kind of stage then shortens or slows as it needs."""

import math
from dataclasses import dataclass

from gipl.config.fields import Group
from gipl.config.method import Augment
from gipl.config.schema import Config, DetectorConfig
from gipl.hub.specs import Adapters
from gipl.method.stage import Setup
from gipl.training.recipe import Recipe


@dataclass(frozen=True)
class Recipes:
    """Reads the settings that all stages share: the detector's recipe, augmentation, the optimiser and LoRA."""

    config: Config
    ignored_classes: tuple[int, ...] = ()

    def full(self, setup: Setup, images: int, length: float = 1) -> Recipe:
        """For a fine-tune on this many images. `length` scales its number of steps."""
        config, detector, train = self.config, self.config.detector, self.config.train
        learning_rates: dict[Group, float] = {"classes": detector.class_lr}
        for part in detector.parts:
            if part in config.lora.also_train if setup.adapters else part not in detector.freeze:
                learning_rates[part] = detector.lr if part == "head" else detector.backbone_lr
        if setup.adapters:
            learning_rates["adapters"] = detector.lora_lr
        return Recipe(
            steps=train.steps or math.ceil(length * _steps(detector, images)),
            batch_size=detector.batch_size,
            learning_rates=learning_rates,
            weight_decay=detector.weight_decay,
            clip=detector.clip,
            flips=detector.flips,
            augment=config.augment.subset(Augment),
            ignore_top=0,
            ignored_classes=self.ignored_classes,
            optimizer=config.optimizer.bare,
            schedule=config.schedule.only("warmup_share"),
            callbacks=tuple(callback.bare for callback in config.callbacks.values()),
        )

    def one_round(self, setup: Setup, images: int) -> Recipe:
        """A round starts from trained weights. If it ran longer, it would only overfit the gaps in its labels."""
        return self.full(setup, images, 1 if self.config.train.steps else self.config.branch.round_length)

    def with_adapters(self, setup: Setup) -> Setup:
        lora, detector = self.config.lora, self.config.detector
        parts = tuple(part for part in detector.parts if part in detector.lora_parts)
        blocks = detector.lora_blocks if "backbone" in parts and detector.lora_blocks != "all" else None
        adapters = Adapters(rank=lora.rank, alpha=lora.alpha, parts=parts, blocks=blocks)
        return setup.model_copy(update={"adapters": adapters})


def _steps(detector: DetectorConfig, images: int) -> int:
    return max(detector.min_steps, math.ceil(detector.epochs * images / detector.batch_size))
