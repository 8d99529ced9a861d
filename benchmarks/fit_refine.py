"""Fit the weights of the second stage's formula on validation images, and measure what each of its parts adds.

    python -m benchmarks.fit_refine DIR data_dir=DATA [overrides]

In the table, each dataset is scored with weights that were fitted on the others, for each variant anew. The
one-class draws are only scored.
"""

import math
import random
import sys
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import torch

from benchmarks.one_class import one_class_draws
from benchmarks.refine_formula import Draw, design, fit_weights, scores
from gipl.config.compose import compose
from gipl.config.refine import RefinerSettings
from gipl.data.images import load_image
from gipl.data.records import Image
from gipl.data.task import Tasks
from gipl.evaluation.coco_scores import coco_scores
from gipl.execution.refining import complete_refinement, training_images
from gipl.execution.stages import StageContext, complete
from gipl.hub.weights import fetch
from gipl.inference.detect import detect
from gipl.inference.views import Predictor
from gipl.method.stage import StageImages
from gipl.planning.plan import Plan, plan_run
from gipl.pseudo.proposals import propose
from gipl.refine.classifier import Classifier
from gipl.refine.training import describe_examples
from gipl.store.curves import unwatched
from gipl.training.process_group import ProcessGroup

IMAGES = 24  # of each validation split
VARIANTS: dict[str, dict[str, Any]] = {  # a weight of 0 stays 0
    "The default": {},
    "No regression": {"response_weight": 0, "class_response_weight": 0},
    "No crops": {"kernel_parts": (0, 0, 0.8, 0.5), "prototype_parts": (0, 0, 1, 0)},
    "No feature map": {"kernel_parts": (1, 1, 0, 0)},
    "No prototypes": {"guess_prototype_weight": 0, "guess_score_weight": 1.6},
    "No discount for look-alikes": {"look_alike_weight": 0},
    "No detector's score": {"score_weight": 0, "class_score_weight": 0},
    "No size": {"size_weight": 0},
    "No fragments": {"fragment_weight": 0},
    "No tightening": {"tighten_from": 1},
    "No count calibration": {"count_weight": 0},
}

Scores = Mapping[str, Any]


def observed(plan: Plan, dataset: str, weight: float) -> tuple[Draw, Scores]:
    """A run's described proposals, and the scores of its detector alone."""
    task, stage = plan.task, plan.refinement
    assert stage
    images, weights = StageImages(task.support.images, task.pool), tuple(map(fetch, plan.refine_weights))
    context = StageContext(fetch(*plan.weights), images, plan.store, plan.resources, Path(), math.inf, weights)
    for link in plan.chain:
        complete(link, context, ProcessGroup(), unwatched)
    runner = context.load(plan.setup, plan.final)
    refiner, _ = complete_refinement(stage, context, runner)
    predictor, models = Predictor(runner, stage.parent.recipe.flips), refiner.models
    assert models.segmenter
    chosen = training_images(stage, images.support, images.pool)
    examples, shift = describe_examples(chosen, predictor, models.encoder, stage.settings, stage.proposing)

    validation = tuple(sorted(task.scored.images, key=lambda image: random.Random(image.name).random())[:IMAGES])
    proposals, outlines = [], []
    for image in validation:
        picture = load_image(image)
        found = propose(Image(0, "", image.path, *picture.size), [predictor.candidates(image)], stage.proposing)
        proposals.append(refiner.classify(picture, found)[0])
        outlines.append(models.segmenter.outline_boxes(picture, found.boxes[: len(proposals[-1].boxes)]))
    single = plan.config.shots == 1
    draw = Draw(dataset, single, weight, task.classes, examples, shift, refiner.style, validation, proposals, outlines)
    return draw, coco_scores(validation, detect(runner, validation, plan.nms, 100)[0], task.classes, 100)


def cross_validated(draws: Sequence[Draw], settings: RefinerSettings, changes: Mapping[str, Any]) -> list[Scores]:
    settings = settings.model_copy(update=changes)
    fits = [Classifier.fit_uncalibrated(draw.examples, draw.logit_shift, settings, seed=0) for draw in draws]
    designs = [design(draw, fit[0], settings) for draw, fit in zip(draws, fits, strict=True)]

    def without(dataset: str | None) -> dict[str, float]:
        kept = [at for at, draw in enumerate(draws) if draw.weight and draw.dataset != dataset]
        return fit_weights([designs[at] for at in kept], [draws[at].weight for at in kept], list(changes))

    if not changes:
        print("Fitted on all:", ", ".join(f"{name} {weight:.2f}" for name, weight in without(None).items()))
    folds = {dataset: settings.model_copy(update=without(dataset)) for dataset in {draw.dataset for draw in draws}}
    return [scores(draw, fit, folds[draw.dataset]) for draw, fit in zip(draws, fits, strict=True)]


def row(name: str, draws: Sequence[Draw], results: Sequence[Scores], default: Sequence[Scores]) -> str:
    pairs = list(zip(draws, results, strict=True))
    cells = [f"{fmean(own['AP50'] for draw, own in pairs if draw.one_shot == wanted):.1f}" for wanted in (True, False)]
    for score in ("AP50", "AP"):
        changes = [own[score] - base[score] for own, base in zip(results, default, strict=True)]
        cells.append(f"{fmean(changes):+.1f} ± {stdev(changes) / len(changes) ** 0.5:.1f}")
    if "F1" in results[0]:
        cells.append(f"{fmean(own['best_F1'] - own['F1'] for own in results):.1f}")
        cells.append(f"{math.exp(fmean(abs(math.log(max(0.01, own['count_ratio']))) for own in results)):.2f}")
    return f"| {name} | {' | '.join(cells)} |"


def report(draws: Sequence[Draw], alone: Sequence[Scores], settings: RefinerSettings) -> None:
    results = {name: cross_validated(draws, settings, changes) for name, changes in VARIANTS.items()}
    for title, is_fitted in (("Whole datasets", True), ("One class", False)):
        chosen = [bool(draw.weight) == is_fitted for draw in draws]
        print(f"| {title} | 1 shot | More shots | Change in AP50 | Change in AP | F1 below the best | Count factor |")
        for name, own in {**results, "The detector alone": alone}.items():
            columns: list[Any] = [list(compress(values, chosen)) for values in (draws, own, results["The default"])]
            print(row(name, *columns))


def main(folder: Path, overrides: list[str]) -> None:
    overrides = [f"output_dir={folder}", "dataset.tile=null", *overrides]
    tasks, configs = Tasks(), [config for _, config in compose(["+multirun=development", *overrides]).runs]
    # There are twice as many draws of 1 shot as of 5, so each has half the weight.
    found = [observed(plan_run(one, tasks), one.dataset.name, 0.5 if one.shots == 1 else 1) for one in configs]
    for source, own in one_class_draws(folder / "one_class", overrides, tasks):
        found.append(observed(plan_run(compose(own).runs[0][1], tasks), source, weight=0))
    draws, alone = zip(*found, strict=True)
    with torch.no_grad():
        report(draws, alone, configs[0].refine.subset(RefinerSettings))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
