"""Fit the weights of `gipl.pseudo.odds` to the boxes that the development draws leave out of their train images.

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

from benchmarks.development import draws
from benchmarks.workbench import planned
from gipl import stages
from gipl.data.records import Box
from gipl.detectors.tensors import corners_of
from gipl.detectors.views import Viewer, views_of
from gipl.pseudo.labellers import SelfCalibrating
from gipl.pseudo.odds import WEIGHTS
from gipl.runs.plan import Plan
from gipl.runs.weights import fetch
from gipl.training.model_files import load_detector
from gipl.training.team import Team

FEWEST = 20  # a draw's loss is per hidden object, but one with fewer than this counts for less

Draw = tuple[Tensor, Tensor]  # cues, as proposals x classes x cues; and each one's class, the last being background


def _truth(boxes: Tensor, hidden: tuple[Box, ...], classes: int) -> Tensor:
    """Each hidden object goes to the first free proposal that fits it."""
    labels = torch.full((len(boxes),), classes)
    for box, fits in zip(hidden, box_iou(corners_of(hidden), boxes) >= 0.5, strict=True):
        labels[(fits & (labels == classes)).nonzero()[:1]] = box.label
    return labels


def observed(plan: Plan) -> Draw:
    warmup, support, base = plan.chain[0], plan.task.support.images, fetch(plan.config.detector.weights)
    with Team(1, plan.compute) as team:
        place = stages.Workplace(base, support, (), (), (), plan.store, plan.cache, math.inf, False, math.inf)
        stages.complete(warmup, place, team, stages.ignore)
    viewer = Viewer(load_detector(plan.model, base, plan.compute, warmup.folder_in(plan.store), plan.cache))
    labeller = SelfCalibrating(support, len(support), viewer, views_of(warmup.recipe.flips), 0.5, [])
    odds, proposals = labeller.study("Proposing")
    cues, labels = [], []
    for image, found, hidden in zip(support, proposals, plan.task.hidden, strict=True):
        own = odds.cues(image, found)
        cues.append(torch.stack([own[name].expand_as(found.logits) for name in WEIGHTS], dim=2))
        labels.append(_truth(found.boxes, hidden, len(plan.task.classes)))
    return torch.cat(cues), torch.cat(labels)


def _objects(draw: Draw) -> int:
    return int((draw[1] < draw[0].shape[1]).sum())


def fitted(seen: Sequence[Draw]) -> Tensor:
    weights = torch.zeros(len(WEIGHTS), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        sums = [cross_entropy(pad(cues @ weights, (0, 1)), labels, reduction="sum") for cues, labels in seen]
        total = torch.stack([own / max(FEWEST, _objects(draw)) for own, draw in zip(sums, seen, strict=True)]).mean()
        total.backward()
        return total

    optimizer.step(loss)
    return weights.detach()


def main(folder: Path, overrides: list[str]) -> None:
    seen = defaultdict(list)
    for dataset, draw in draws():
        seen[dataset].append(observed(planned(folder, *draw, *overrides)))
    print(f"| Fitted without | {' | '.join(WEIGHTS)} | Its objects, predicted over true |")
    for left_out in (None, *seen):
        weights = fitted([draw for dataset, own in seen.items() if dataset != left_out for draw in own])
        others = seen[left_out] if left_out else [draw for own in seen.values() for draw in own]
        count = sum(float(pad(cues @ weights, (0, 1)).softmax(dim=1)[:, :-1].sum()) for cues, _ in others)
        shown = " | ".join(f"{weight:.1f}" for weight in weights)
        print(f"| {left_out or 'none'} | {shown} | {count / sum(map(_objects, others)):.2f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
