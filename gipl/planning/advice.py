"""Notes on how the detector suits the data. `gipl check`, a dry run and a real run all give them, before training."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gipl.data.scale import TYPICAL_SIZE
from gipl.data.task import Task
from gipl.data.tiles import cut
from gipl.hub.limits import fitted_prompts, max_objects
from gipl.hub.specs import ModelSpec
from gipl.hub.weights import config_folder

TINY = 16  # px at the detector's input: half of one of OWL-ViT's patches
MANY = 0.25  # of the boxes


def advice(detector: str, weights: str, task: Task, model: ModelSpec) -> tuple[str, ...]:
    folder = config_folder(weights)
    return *_on_prompts(detector, model, folder), *_on_recall(task, model, folder), *_on_sizes(task, model)


def _on_prompts(detector: str, model: ModelSpec, folder: Path | None) -> Iterator[str]:
    for name, prompt, fitted in zip(model.classes, model.prompts, fitted_prompts(folder, model.prompts), strict=False):
        if fitted != prompt:
            yield (
                f"The prompt for the class {name} is too long for {detector}, and is shortened to "
                f'"{fitted}". To choose its words yourself, use dataset.prompts_file.'
            )


def _on_recall(task: Task, model: ModelSpec, folder: Path | None) -> Iterator[str]:
    limit = max_objects(folder, model)
    in_image = max(len(image.objects) for image in task.scored.images)
    if in_image > task.max_detections:
        yield f"Recall is limited: an image has {in_image} objects. Raise eval.max_detections past that."
    crowded = [image for image in task.images if limit and len(image.boxes) > limit]
    in_tile = max((len(tile.image.objects) for image in crowded for tile in cut(image, task.tiling, Path())), default=0)
    if limit and in_tile > limit:
        what, remedy = ("a tile", "Lower dataset.tile") if task.tiling else ("an image", "Use tiles: dataset.tile=512")
        yield f"Recall is limited: {what} has {in_tile} objects, and at most {limit} can be found. {remedy}."


def _on_sizes(task: Task, model: ModelSpec) -> Iterator[str]:
    sides = task.relative_sides * (model.image_size or TYPICAL_SIZE)
    if sides.size and (share := np.mean(sides < TINY)) > MANY:
        remedy = "a smaller dataset.tile" if task.tiling else "tiles, as with dataset.tile=512"
        yield f"{share:.0%} of the boxes are under {TINY} px at the detector's input size. Try {remedy}."
