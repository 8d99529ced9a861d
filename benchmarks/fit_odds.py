"""Fit the weights of the calibrator's log odds to the boxes that the development draws leave out of their train images.

    python -m benchmarks.fit_odds DIR data_dir=DATA [overrides]

It prints the fit on all the datasets, and on each three, with the count that those predict for the fourth.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad
from torchvision.ops import box_iou

from gipl.config.compose import compose
from gipl.data.records import Box
from gipl.data.task import Tasks
from gipl.execution.stages import StageContext, complete
from gipl.hub.weights import fetch
from gipl.inference.views import Predictor
from gipl.method.stage import StageImages
from gipl.nn.tensors import corners_of
from gipl.planning.plan import Plan, plan_run
from gipl.pseudo.calibrator import observe
from gipl.store.curves import unwatched
from gipl.training.process_group import ProcessGroup

WEIGHTS = ("score_weight", "size_weight", "enclosure_weight", "few_boxes_weight", "bias")
FEWEST = 20  # a draw's loss is per hidden object, but one with fewer than this counts for less

Draw = tuple[
    Tensor, Tensor
]  # features, as proposals x classes x features; and each one's class, the last being background


def _truth(boxes: Tensor, hidden: tuple[Box, ...], classes: int) -> Tensor:
    """Each hidden object goes to the first free proposal that fits it."""
    labels = torch.full((len(boxes),), classes)
    for box, fits in zip(hidden, box_iou(corners_of(hidden), boxes) >= 0.5, strict=True):
        labels[(fits & (labels == classes)).nonzero()[:1]] = box.label
    return labels


def observed(plan: Plan) -> Draw:
    warmup, support = plan.chain[0], plan.task.support.images
    context = StageContext(fetch(*plan.weights), StageImages(support), plan.store, plan.resources, Path(), math.inf)
    complete(warmup, context, ProcessGroup(), unwatched)
    predictor, labeller = Predictor(context.load(plan.setup, warmup), warmup.recipe.flips), plan.config.threshold
    calibrator, _, proposals = observe(support, len(support), predictor, labeller, "Proposing")
    features, labels = [], []
    for image, found, hidden in zip(support, proposals, plan.task.hidden, strict=True):
        own = calibrator.features(image, found)
        features.append(torch.stack([own[name].expand_as(found.logits) for name in WEIGHTS], dim=2))
        labels.append(_truth(found.boxes, hidden, len(plan.task.classes)))
    return torch.cat(features), torch.cat(labels)


def _objects(draw: Draw) -> int:
    return int((draw[1] < draw[0].shape[1]).sum())


def fitted(seen: Sequence[Draw]) -> Tensor:
    weights = torch.zeros(len(WEIGHTS), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        sums = [cross_entropy(pad(features @ weights, (0, 1)), labels, reduction="sum") for features, labels in seen]
        total = torch.stack([own / max(FEWEST, _objects(draw)) for own, draw in zip(sums, seen, strict=True)]).mean()
        total.backward()
        return total

    optimizer.step(loss)
    return weights.detach()


def main(folder: Path, overrides: list[str]) -> None:
    seen = defaultdict(list)
    tasks, default = Tasks(), ["+multirun=ablation", "+multirun/variant=default", f"output_dir={folder}"]
    for _, config in compose([*default, *overrides]).runs:
        seen[config.dataset.name].append(observed(plan_run(config, tasks)))
    print(f"| Fitted without | {' | '.join(WEIGHTS)} | Its objects, predicted over true |")
    for left_out in (None, *seen):
        weights = fitted([draw for dataset, own in seen.items() if dataset != left_out for draw in own])
        others = seen[left_out] if left_out else [draw for own in seen.values() for draw in own]
        count = sum(float(pad(features @ weights, (0, 1)).softmax(dim=1)[:, :-1].sum()) for features, _ in others)
        shown = " | ".join(f"{weight:.1f}" for weight in weights)
        print(f"| {left_out or 'none'} | {shown} | {count / sum(map(_objects, others)):.2f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
