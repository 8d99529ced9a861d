"""The arguments of a stage. They are all that it sees of the config, and all that its key is made of."""

from pathlib import Path
from typing import Literal

from gipl.config.schema import Augment, Count, Device, Flip, Fraction, Frozen, Option, Part, Positive, Precision, Target
from gipl.data.tiles import Tiling
from gipl.files import digest
from gipl.runs.checksums import damaged_files

# Raise it with any change to the code that changes weights, labels or predictions.
RESULTS_VERSION = 2

# The weights that share a learning rate: a pretrained part, the new class layers, or the LoRA adapters.
Group = Part | Literal["classes", "adapters"]


class ModelSpec(Frozen):
    target: Target
    classes: tuple[str, ...]
    prompts: tuple[str, ...]  # empty for a closed-set detector
    image_size: Count
    options: dict[Option, Count | bool]
    tiling: Tiling | None


class Compute(Frozen):
    device: Device
    precision: Precision


class Cache(Frozen):
    """Where frozen backbones' features are kept. It is in no key."""

    folder: Path
    gigabytes: float


class Adapters(Frozen):
    rank: Count
    alpha: Positive
    parts: tuple[Part, ...]


class Recipe(Frozen):
    steps: int  # of the stage, or of each of its rounds or passes
    batch_size: int
    devices: int  # each takes a share of the batch, and averages its loss over its own boxes
    accumulate: int  # and so does each of this many parts of a device's share, which it takes one after the other
    rates: dict[Group, float]  # only these groups train
    weight_decay: float
    clip: float
    flips: tuple[Flip, ...]
    augment: Augment
    unknown: float = 0  # the share of each image's predictions, the best, that is not taught as background


class Selection(Frozen):
    checkpoints: int
    images: str  # a digest of those that they are judged on
    nms: Fraction
    max_detections: int


class Rounds(Frozen):
    count: int
    score: Fraction | None  # None: self-calibrating
    nms: Fraction
    pool: str | None  # a digest of the unlabelled images that it labels too


class Generation(Frozen):
    images: str  # a digest of what was ordered, and of what the user has changed in it
    share: float  # of the images in the batches
    passes: int  # each labels them anew


class Stage(Frozen):
    """One `fit`. It starts from its parent's weights and labels, or else from the pretrained model and given boxes."""

    name: Literal["finetune", "warmup", "generative", "rounds", "lora"]
    parent: "Stage | None" = None
    model: ModelSpec
    weights: str  # what the pretrained weights are, not where they are
    support: str  # a digest of the support images' bytes and boxes
    recipe: Recipe
    adapters: Adapters | None = None
    rounds: Rounds | None = None
    generation: Generation | None = None
    selection: Selection | None = None
    seed: int
    compute: Compute

    @property
    def key(self) -> str:
        return digest([RESULTS_VERSION, self.model_dump(mode="json")])

    @property
    def steps(self) -> int:
        return self.recipe.steps * (self.labellings or 1)

    @property
    def labellings(self) -> int:
        """How often it labels its images anew, each time to train on them for the recipe's steps."""
        return self.rounds.count if self.rounds else self.generation.passes if self.generation else 0

    @property
    def chain(self) -> "tuple[Stage, ...]":
        return (*(self.parent.chain if self.parent else ()), self)

    def folder_in(self, store: Path) -> Path:
        return store / f"{self.name}-{self.key}"

    def is_done(self, store: Path) -> bool:
        """Whether its folder is there, with every file as it was written."""
        return not damaged_files(self.folder_in(store))

    def checkpoint_in(self, store: Path) -> Path:
        return self.folder_in(store).with_suffix(".checkpoint")
