"""Fitting a run's second stage, unless an earlier run has."""

import time
from pathlib import Path
from typing import Any

from gipl.checksums import write_checksums
from gipl.data.records import Images
from gipl.data.shots import spread_over_classes
from gipl.execution.stages import StageContext, making
from gipl.files import atomic_write, read_json, remove_drafts, write_json
from gipl.hub.card import REFINER
from gipl.inference.runner import Runner
from gipl.inference.views import Predictor
from gipl.method.refine import Refinement
from gipl.refine.classifier import Classifier
from gipl.refine.refiner import Models, Refiner, load_refiner, save_refiner
from gipl.refine.training import describe_examples, measure_style
from gipl.terminal import say


def complete_refinement(stage: Refinement, context: StageContext, runner: Runner) -> tuple[Refiner, dict[str, Any]]:
    """The refiner as it was saved, and its entry for the result. `runner` holds the parent stage's model.

    There is no checkpoint: a stopped fit finds the features that it has computed in the feature cache.
    """
    start, folder = time.monotonic(), stage.folder_in(context.store)
    models = Models.load(context.refine_weights, runner.hardware, runner.cache, stage.settings)
    with making(stage, context) as is_missing:
        if is_missing:
            _fit(stage, context, runner, models, folder)
        else:
            say(f"Reusing the {stage.name} stage in {folder}", "dim")
    remove_drafts(folder)
    record = {"key": stage.key, "reused": not is_missing, "seconds": round(time.monotonic() - start, 2)}
    return saved_refiner(stage, context, runner, models), record | read_json(folder / "stage.json")


def saved_refiner(stage: Refinement, context: StageContext, runner: Runner, models: Models | None = None) -> Refiner:
    models = models or Models.load(context.refine_weights, runner.hardware, runner.cache, stage.settings)
    return load_refiner(stage.folder_in(context.store) / REFINER, models, stage.settings, stage.proposing)


def training_images(stage: Refinement, support: Images, pool: Images) -> Images:
    """The labelled images, and then tiles without a given box and the pool, up to `max_images`."""
    limit, seed = stage.settings.max_images, stage.parent.setup.seed
    others = (*sorted((image for image in support if not image.objects), key=lambda image: not image.complete), *pool)
    room = min(limit // 3, sum(bool(image.complete) for image in others))  # for background, however many have a box
    labelled = spread_over_classes(support, limit - room, seed)
    return *labelled, *others[: max(0, limit - len(labelled))]


def _fit(stage: Refinement, context: StageContext, runner: Runner, models: Models, folder: Path) -> None:
    settings, seed, classes = stage.settings, stage.parent.setup.seed, runner.detector.spec.classes
    images = training_images(stage, context.images.support, context.images.pool)
    predictor = Predictor(runner, stage.parent.recipe.flips)
    examples, logit_shift = describe_examples(images, predictor, models.encoder, settings, stage.proposing)
    classifier = Classifier.fit(examples, logit_shift, settings, seed)
    style = measure_style(images, len(classes), models.segmenter, settings, seed)
    by_class = zip(classes, classifier.offsets.tolist(), style.margins.tolist(), style.weights.tolist(), strict=True)
    counts = {
        "images": len(examples),
        "proposals": sum(len(example.labels) for example in examples),
        "per_class": {
            name: {"offset": round(offset, 3), "margin": round(margin, 3), "outline_weight": round(weight, 3)}
            for name, offset, margin, weight in by_class
        },
    }
    with atomic_write(folder) as draft:
        save_refiner(draft / REFINER, classifier, style)
        write_json(draft / "stage.json", counts)
        write_checksums(draft, draft.iterdir())
