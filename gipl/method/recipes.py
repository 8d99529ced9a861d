"""From the settings to a recipe, which each kind of stage then shortens or slows as it needs."""

import math

from gipl.config.fields import Group
from gipl.config.method import Augment, LoraConfig
from gipl.config.schema import Config, DetectorConfig
from gipl.hub.specs import Adapters
from gipl.method.stage import Inputs, Setup
from gipl.training.recipe import Recipe


def recipe_for(config: Config, images: int, lora: bool, length: float = 1) -> Recipe:
    """For training on this many images, with or without adapters. `length` scales the number of steps."""
    detector, train = config.detector, config.train
    learning_rates: dict[Group, float] = {"classes": detector.class_lr}
    for part in detector.parts:
        if part in config.lora.also_train if lora else part not in detector.freeze:
            learning_rates[part] = detector.lr if part == "head" else detector.backbone_lr
    if lora:
        learning_rates["adapters"] = detector.lora_lr
    return Recipe(
        steps=train.steps or math.ceil(length * _steps(detector, images)),
        batch_size=detector.batch_size,
        devices=train.devices,
        accumulate=train.accumulate,
        learning_rates=learning_rates,
        weight_decay=detector.weight_decay,
        clip=detector.clip,
        flips=detector.flips,
        augment=config.augment.subset(Augment),
        ignore_top=0,
        optimizer=config.optimizer.bare,
        schedule=config.schedule.only("warmup_share"),
        callbacks=tuple(callback.bare for callback in config.callbacks.values()),
    )


def _steps(detector: DetectorConfig, images: int) -> int:
    return max(detector.min_steps, math.ceil(detector.epochs * images / detector.batch_size))


def round_recipe(config: Config, images: int, lora: bool) -> Recipe:
    """A round starts from trained weights. If it ran longer, it would only overfit the gaps in its labels."""
    return recipe_for(config, images, lora, 1 if config.train.steps else config.branch.round_length)


def with_adapters(setup: Setup, lora: LoraConfig, detector: DetectorConfig) -> Setup:
    parts = tuple(part for part in detector.parts if part in detector.lora_parts)
    return setup.model_copy(update={"adapters": Adapters(rank=lora.rank, alpha=lora.alpha, parts=parts)})


def first_stage(config: Config, inputs: Inputs) -> tuple[Setup, Recipe]:
    """Under `lora=direct`, the first stage has adapters, and the later ones inherit them."""
    direct = config.has_lora and not config.lora_comes_last
    setup = with_adapters(inputs.setup, config.lora, config.detector) if direct else inputs.setup
    return setup, recipe_for(config, inputs.labelled_images, direct)
