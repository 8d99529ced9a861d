"""`gipl.from_classes`: the pretrained detector, which finds objects by the names of their classes."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gipl.api.isolation import isolated
from gipl.api.loading import check_device
from gipl.api.model import ImageLike, Model
from gipl.config.compose import compose
from gipl.config.fields import Device
from gipl.data.prompts import class_prompts
from gipl.data.records import tidy
from gipl.data.task import MIN_CAP
from gipl.errors import UserError
from gipl.evaluation.min_score import WITHOUT_IMAGES
from gipl.garbage import paused_gc
from gipl.hub.card import Output
from gipl.hub.int8 import in_int8
from gipl.hub.specs import Compute, ModelSpec
from gipl.hub.weights import fetch
from gipl.terminal import waiting

if TYPE_CHECKING:
    from gipl.nn.tensors import Candidates

MAX_CLASSES = 1000


def checked_classes(classes: str | Sequence[str]) -> tuple[str, ...]:
    names = tuple(map(tidy, classes.split(",") if isinstance(classes, str) else classes))
    if not 0 < len(names) <= MAX_CLASSES or not all(names) or len(set(names)) < len(names):
        raise UserError(f"Name 1 to {MAX_CLASSES:,} different classes, none of them blank, as in fish,penguin.")
    return names


def from_classes(
    classes: str | Sequence[str],
    examples: Sequence[ImageLike] = (),
    *,
    weights: str | os.PathLike[str] | None = None,
    device: Device = "auto",
) -> Model:
    """A model that needs no labels and no training. `classes` is a list of names, or one text with commas between.

    How high it scores depends on the classes and the photos, so some of your images, in `examples`, choose its default
    threshold. `weights` are those of another OWL-ViT, or the path of the default ones.
    """
    names = checked_classes(classes)
    check_device(device)
    with isolated():
        [(_, config)] = compose([]).runs
        detector = config.detector
        spec = ModelSpec(
            target=detector.target,
            classes=names,
            prompts=class_prompts(names, config.dataset, str(detector.prompt)),
            image_size=detector.image_size,
            options=detector.arguments,
            tiling=None,
        )
        base = fetch(str(weights or detector.weights))
        with waiting("Loading the model"), paused_gc():
            from gipl.inference.model_files import load_runner  # torch takes seconds to import

            runner = load_runner(spec, base, Compute(device=device, precision="auto"), int8=in_int8("auto", [base]))
    ids = tuple(range(1, len(names) + 1))
    output = Output(
        category_ids=ids, max_detections=MIN_CAP, nms=detector.nms, min_score=WITHOUT_IMAGES, precision="auto"
    )
    model = Model(runner, output, lambda _, found: _one_box_for_each_object(found, detector.nms))
    model.choose_threshold(examples)
    return model


def _one_box_for_each_object(found: "Candidates", iou: float) -> "Candidates":
    """Classes with similar names all score on the same objects, and the user would have to delete each extra box."""
    from torchvision.ops import nms

    best = found.scores.amax(dim=1, keepdim=True)
    return replace(found, scores=found.scores * (found.scores == best)).rows(nms(found.boxes, best[:, 0], iou))
