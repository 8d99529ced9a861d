"""How long, how fast and with which loss each kind of stage trains."""

import math

from gipl.config.effect import trained_parts
from gipl.config.schema import Augment, Config
from gipl.data.task import Task
from gipl.runs.orders import sources_of
from gipl.runs.specs import Group, Recipe, Stage

# The warm-up of threshold=auto is short and gentle: at the full rates, the box layers overfit the few given boxes.
WARMUP_STEPS = 140
WARMUP_STEPS_PER_IMAGE = 30
WARMUP_RATE = 0.3  # of the recipe's, for all but the class layers
WARMUP_UNKNOWN = 0.25
GENERATIVE_RATE = 0.5
GENERATIVE_UNKNOWN = 0.05
PASSES = 2  # over images that come without boxes: the second finds more of their objects
ROUNDS = {"auto": 1, "paper": 3}  # under branch.rounds=auto, by threshold


def first_recipe(config: Config, task: Task, lora: bool) -> Recipe:
    detector = config.detector
    rates: dict[Group, float] = {"classes": detector.class_lr}
    for part in trained_parts(config, lora):
        rates[part] = detector.lr if part == "head" else detector.backbone_lr
    if lora:
        rates["adapters"] = detector.lora_lr
    return Recipe(
        steps=config.train.steps or _steps(config, taught(task)),
        batch_size=detector.batch_size,
        devices=config.train.devices,
        accumulate=config.train.accumulate,
        rates=rates,
        weight_decay=detector.weight_decay,
        clip=detector.clip,
        flips=detector.flips,
        augment=Augment(**config.augment.model_dump(exclude={"name"})),
    )


def taught(task: Task) -> int:
    """How many images, or tiles of them, hold a given box."""
    return len(sources_of(task))


def _steps(config: Config, images: int) -> int:
    return max(config.detector.min_steps, math.ceil(config.detector.epochs * images / config.detector.batch_size))


def of_a_round(recipe: Recipe, config: Config, images: int, whole: bool = False) -> Recipe:
    """A round goes on from trained weights, and a longer one only learns its labels' gaps by heart.

    But a single round on fuller labels, a `whole` one, needs as many steps as a fine-tune.
    """
    steps = math.ceil(_steps(config, images) / (1 if whole else 2))
    return recipe.model_copy(update={"steps": config.train.steps or steps})


def of_the_warmup(recipe: Recipe, task: Task) -> Recipe:
    images = taught(task)
    trust = images / (images + 1)  # a lone box may be untypical, and must not undo what the class's name says
    rates = {group: trust * rate * (1 if group == "classes" else WARMUP_RATE) for group, rate in recipe.rates.items()}
    steps = min(WARMUP_STEPS, WARMUP_STEPS_PER_IMAGE * images, recipe.steps)
    return recipe.model_copy(update={"steps": steps, "rates": rates, "unknown": WARMUP_UNKNOWN})


def of_generated_images(recipe: Recipe) -> Recipe:
    rates = {group: GENERATIVE_RATE * rate for group, rate in recipe.rates.items()}
    return recipe.model_copy(update={"rates": rates, "unknown": GENERATIVE_UNKNOWN})


def as_long_as_the_default(stage: Stage, config: Config, task: Task) -> Stage:
    """The default method's warm-up and rounds on one box per image, in steps."""
    each = of_a_round(stage.recipe, config, taught(task)).steps
    steps = of_the_warmup(stage.recipe, task).steps + ROUNDS["auto"] * each
    return stage.model_copy(update={"recipe": stage.recipe.model_copy(update={"steps": steps})})
