"""An estimate for a run without a scored split: each complete image is predicted by a model that has not seen it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gipl.data.completeness import MIN_IMAGES
from gipl.data.duplicates import duplicate_groups, in_groups
from gipl.data.leaks import split_by_training
from gipl.data.records import Images
from gipl.data.shots import random_key
from gipl.evaluation.estimate import estimate
from gipl.execution.refining import training_images
from gipl.execution.stages import StageContext, complete
from gipl.execution.threshold import detector_min_score
from gipl.files import digest
from gipl.inference.detect import detect
from gipl.inference.model_files import for_prediction
from gipl.inference.runner import Runner
from gipl.inference.views import Predictor
from gipl.method.stage import Stage
from gipl.planning.plan import Plan
from gipl.refine.classifier import Classifier, Example
from gipl.refine.refiner import Models, Refiner
from gipl.refine.training import describe_examples
from gipl.store.curves import unwatched
from gipl.terminal import quietly, track
from gipl.training.process_group import ProcessGroup

MAX_IMAGES = 40  # complete images with a box. With more, a hold-out costs less time and is as good


def cross_validate(
    plan: Plan, context: StageContext, processes: ProcessGroup, runner: Runner, refiner: Refiner | None
) -> dict[str, Any]:
    """The entry for the result. `runner` and `refiner` are the run's own model."""
    task, final = plan.task, plan.final
    complete_images = tuple(image for image in task.support.images if image.complete and image.review != "untouched")
    complete_images = split_by_training(complete_images, plan.earlier.folder)[0] if plan.earlier else complete_images
    count = sum(bool(image.objects) for image in complete_images)
    folds = _folds(complete_images, plan) if MIN_IMAGES <= count <= MAX_IMAGES else []
    if final is None or len(folds) < 2:
        return {"complete_images": count, "folds": 0}

    # The second stage is fitted anew on the run's own descriptions of each fold's training images, which are cached.
    examples, logit_shift = list[Example](), None
    if refiner and (stage := plan.refinement):
        images = training_images(stage, context.images.support, context.images.pool)
        with quietly():
            described = describe_examples(
                images, Predictor(runner, final.recipe.flips), refiner.models.encoder, stage.settings, stage.proposing
            )
        examples, logit_shift = described

    found: list[Images] = []
    for held in track(folds, "Cross-validating"):
        names = {image.name for image in held}
        tiles = tuple(tile for tile in context.images.support if tile.name not in names)
        own = replace(context, images=replace(context.images, support=tiles))
        last = _without(
            final,
            [at for at, image in enumerate(task.support.images) if image.name in names],
            len(tiles) / len(context.images.support),
        )
        with quietly():
            for trained_stage in last.chain:
                complete(trained_stage, own, processes, unwatched)
        model = for_prediction(own.load(last.setup, last))
        if refiner and logit_shift is not None:
            kept = [example for example in examples if example.photo not in names]
            classifier = Classifier.fit(kept, logit_shift, refiner.settings, final.setup.seed)
            # Tightening hardly changes which boxes match at an IoU of 0.5, and would take most of the time.
            second = replace(refiner, classifier=classifier, models=Models(refiner.models.encoder, None))
            found += detect(
                model, held, plan.nms, plan.max_predictions, None, refiner.settings.min_score, None, [second]
            )
        else:
            others = tuple(image for image in task.threshold_images if image.name not in names)
            trained_on = tuple(image for image in task.support.images if image.name not in names)
            min_score = detector_min_score(model, others, trained_on, plan.nms)
            found += detect(model, held, plan.nms, plan.max_predictions, None, min_score)
    truth = tuple(image for held in folds for image in held)
    figures = estimate(truth, tuple(image for held in found for image in held))
    objects = sum(len(image.objects) for image in truth)
    return {"complete_images": count, "folds": len(folds), "images": len(truth), "objects": objects, **figures}


def _folds(images: Images, plan: Plan) -> list[Images]:
    """Copies and near-duplicates stay in one fold, and each fold gets images with boxes before it gets empty ones."""
    shuffled = sorted(images, key=lambda image: (not image.objects, random_key(0, "fold", image.name)))
    by_path = {image.path: image for image in shuffled}
    groups = in_groups(shuffled, duplicate_groups(plan.task.fingerprints.of(images)))
    count = min(plan.folds, sum(bool(by_path[group[0]].objects) for group in groups))
    return [tuple(by_path[path] for group in groups[at::count] for path in group) for at in range(count)]


def _without(stage: Stage, held: Sequence[int], share: float) -> Stage:
    """The same chain of stages, on the support set without the images at these places.

    That leaves this `share` of it, so the steps shrink likewise, and each image is seen as often as in the run.
    """
    setup = stage.setup.model_copy(update={"support": digest([stage.setup.support, held])})
    recipe = stage.recipe.model_copy(update={"steps": math.ceil(share * stage.recipe.steps)})
    parent = stage.parent and _without(stage.parent, held, share)
    return stage.model_copy(update={"setup": setup, "recipe": recipe, "parent": parent})
