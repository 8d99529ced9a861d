"""The settings of one `fit`. They are part of its stage's key, and need no torch."""

from pydantic import Field

from gipl.config.component import Component
from gipl.config.fields import Flip, Fraction, Frozen, Group
from gipl.config.method import ADAMW, Augment, ScheduleConfig


class Recipe(Frozen):
    """The aliases are the names in the stored form of a key."""

    steps: int  # of the stage, or of each of its rounds or passes
    batch_size: int
    learning_rates: dict[Group, float] = Field(serialization_alias="rates")  # only these groups train
    weight_decay: float
    clip: float
    flips: tuple[Flip, ...]
    augment: Augment
    ignore_top: float = Field(serialization_alias="unknown")  # see `Example.ignore_top`
    ignored_classes: tuple[int, ...] = ()  # see `Example.ignored_classes`
    optimizer: Component = ADAMW
    schedule: ScheduleConfig = ScheduleConfig.model_validate({})
    callbacks: tuple[Component, ...] = ()


class Selection(Frozen):
    """How a stage chooses among its checkpoints."""

    checkpoints: int
    images: str  # a digest of the images that they are scored on
    nms: Fraction
    max_detections: int
