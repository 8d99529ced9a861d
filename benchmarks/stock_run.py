"""One whole run of the baseline, with OWL-ViT and any second stage. It prints its score and its steps as JSON.

python -m benchmarks.stock_run SHARE [overrides]
"""

import json
import math
import random
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.stock import StockOwl
from benchmarks.stock_refine import stock_models
from benchmarks.workbench import planned
from gipl.data.records import Images
from gipl.evaluation.coco_scores import coco_scores
from gipl.inference.views import views_of
from gipl.method.pseudo_label import PseudoLabel
from gipl.method.stage import Stage
from gipl.nn.tensors import Candidates
from gipl.planning.plan import Plan
from gipl.pseudo.base import Labeller, Round
from gipl.refine.classifier import Classifier
from gipl.refine.refiner import Refiner
from gipl.refine.training import describe_examples, measure_style


def run(plan: Plan, share: float) -> dict[str, Any]:
    """With that share of each stage's steps, and of the scored images.

    The number of steps and their seconds are by `kind_of_step`, and those of the images are under `images`.
    """
    random.seed(plan.config.seed)
    model, task, timed = StockOwl(plan), plan.task, dict[str, tuple[int, float]]()
    model.views = views_of(plan.chain[0].recipe.flips)

    def train(images: Images, stage: Stage) -> None:
        weights, steps = model.trainable(stage.setup.adapters), math.ceil(share * stage.recipe.steps)
        start, (taken, seconds) = time.monotonic(), timed.get(kind_of_step(stage), (0, 0))
        model.train(images, stage.recipe, steps, weights)
        timed[kind_of_step(stage)] = taken + steps, seconds + time.monotonic() - start

    labelled = given = task.support.images
    for stage in plan.chain:
        if not isinstance(stage, PseudoLabel):
            train(labelled, stage)
            continue
        labeller, memory = stage.labeller.build(Labeller), list[Candidates]()
        for number in range(1, stage.rounds + 1):
            found = labeller.label(given, model, Round(number, len(given), "Labelling", memory))
            labelled = tuple(replace(i, boxes=(*i.boxes, *own)) for i, own in zip(given, found, strict=True))
            train(labelled, stage)
    refiner, scored = _second_stage(plan, model), task.scored.images[:: round(1 / share)]
    start, predicted = time.monotonic(), model.detect(scored, refiner)
    timed["images"] = len(scored), time.monotonic() - start
    return {"AP50": coco_scores(scored, predicted, task.classes, task.max_detections)["AP50"], "timed": timed}


def kind_of_step(stage: Stage) -> str:
    return "adapters" if stage.setup.adapters else "heads"


def _second_stage(plan: Plan, detector: Any) -> Refiner | None:
    if not (stage := plan.refinement):
        return None
    models, images, settings, seed = stock_models(plan), plan.task.support.images, stage.settings, plan.config.seed
    examples, logit_shift = describe_examples(images, detector, models.encoder, settings, stage.proposing)
    style = measure_style(images, len(plan.task.classes), models.segmenter, settings, seed)
    return Refiner(models, Classifier.fit(examples, logit_shift, settings, seed), style, settings, stage.proposing)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run(planned(Path(scratch), *sys.argv[2:]), float(sys.argv[1]))))
