"""What is needed to build a detector again. These records are in a saved model's card and in every stage's key."""

from pydantic import JsonValue

from gipl.config.component import Target
from gipl.config.fields import Count, Device, Frozen, Part, Positive, Precision
from gipl.data.tiles import Tiling

# Raise it with any change to the code that changes weights, labels or predictions. tests/test_results.py checks that.
RESULTS_VERSION = 2


class ModelSpec(Frozen):
    target: Target  # the detector's class
    classes: tuple[str, ...]
    prompts: tuple[str, ...]  # empty for a closed-set detector
    image_size: Count | None  # None: the size that the weights were pretrained at
    options: dict[str, JsonValue]  # more arguments for the class's constructor
    tiling: Tiling | None
    source: str | None = None  # a digest of the file of a user's own class


class Adapters(Frozen):
    rank: Count
    alpha: Positive
    parts: tuple[Part, ...]
    blocks: Count | None = None  # in the backbone, only this many of its last blocks are adapted


class Compute(Frozen):
    device: Device
    precision: Precision
