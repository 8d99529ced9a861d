"""One prediction or training step, timed on both sides in turn. Each side has a process of its own."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

import gipl
from benchmarks import stock
from benchmarks.memory import peak_so_far
from benchmarks.stock_refine import stock_models
from benchmarks.workbench import noise, planned, runner_of, trainer_of
from gipl.data.records import Images
from gipl.evaluation.coco_scores import coco_scores
from gipl.hub.card import MODEL, REFINER
from gipl.inference.detect import detect
from gipl.planning.plan import Plan
from gipl.refine.refiner import load_refiner
from gipl.terminal import console

TURNS = 4  # after one that warms up
IMAGES = 4  # of the scored split, in each turn of `predict`


class Side:
    """`stock` or `gipl`, ready to do one kind of work."""

    current: "Side"

    def __init__(self, side: str, kind: str, scratch: Path, overrides: list[str]) -> None:
        console.quiet = True
        self.plan = planned(scratch, *overrides)
        self.found: Images = ()
        self.count = 1
        self.work = getattr(self, f"_{kind}")(self.plan, side == "gipl")
        Side.current = self

    def _predict(self, plan: Plan, ours: bool) -> Callable[[], object]:
        if not ours:
            return self._on_new_images(stock.StockOwl(plan).detect)
        runner = runner_of(plan)
        return self._on_new_images(lambda new: detect(runner, new, plan.nms, plan.task.max_detections)[0])

    def _refined(self, plan: Plan, ours: bool) -> Callable[[], object]:
        """Both sides have the heads and the classifier of the plan's finished run."""
        if ours:
            return self._on_new_images(partial(gipl.load(plan.folder).rank, max_detections=plan.task.max_detections))
        assert plan.refinement
        detector, saved, stage = stock.StockOwl(plan), plan.folder / MODEL, plan.refinement
        detector.load(saved)
        refiner = load_refiner(saved / REFINER, stock_models(plan), stage.settings, stage.proposing)
        return self._on_new_images(partial(detector.detect, refiner=refiner))

    def _refined_against_owl(self, plan: Plan, ours: bool) -> Callable[[], object]:
        return self._refined(plan, ours) if ours else self._predict(plan, ours)

    def _on_new_images(self, predict: Callable[[Images], Images]) -> Callable[[], object]:
        images, self.count = self.plan.task.scored.images, IMAGES

        def work() -> None:
            self.found += predict((images * 2)[len(self.found) % len(images) :][:IMAGES])

        return work

    def _noise(self, plan: Plan, ours: bool) -> Callable[[], object]:
        picture = noise()
        if not ours:
            model = stock.StockGroundingDino(plan)
            return lambda: model.predict([picture])
        runner = runner_of(plan)
        return lambda: runner.candidates([runner.resize(picture)], [picture.size])[0].detections(1, 300)

    def _step(self, plan: Plan, ours: bool) -> Callable[[], object]:
        step = trainer_of(plan) if ours else stock.owl_trainer(plan)
        pictures = [noise() for _ in range(plan.config.detector.batch_size)]
        return lambda: step([picture.rotate(torch.rand(1).item()) for picture in pictures])  # new to every cache


def _turn() -> float:
    side, start = Side.current, time.monotonic()
    side.work()
    return (time.monotonic() - start) / side.count


def _counted_turn() -> float:
    with FlopCounterMode(display=False) as counter:
        _turn()
    return counter.get_total_flops() / Side.current.count


def _summary() -> dict[str, float]:
    task, found = Side.current.plan.task, Side.current.found
    summary = {"peak_gb": peak_so_far()}
    if found := found[: len(task.scored.images)]:
        summary["AP50"] = coco_scores(task.scored.images[: len(found)], found, task.classes, task.max_detections)[
            "AP50"
        ]
    return summary


def compare(kind: str, scratch: Path, overrides: list[str]) -> dict[str, Any]:
    """For each side the median seconds, its peak memory and, where it predicts labelled images, its score."""
    row: dict[str, Any] = {}
    sides = {"stock": "baseline_", "gipl": ""}  # with the prefix of each one's columns
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {side: ProcessPoolExecutor(1, spawn, Side, (side, kind, scratch, overrides)) for side in sides}
        for side, pool in pools.items():
            is_counted = side == "stock" and "refined" not in kind  # there, the two sides' operations differ
            warm = stack.enter_context(pool).submit(_counted_turn if is_counted else _turn).result()
            row |= {"gflop": warm / 1e9} if is_counted else {}
        turns = [{side: pool.submit(_turn).result() for side, pool in pools.items()} for _ in range(TURNS)]
        for side, pool in pools.items():
            measured = {"seconds": statistics.median(turn[side] for turn in turns), **pool.submit(_summary).result()}
            row |= {sides[side] + name: value for name, value in measured.items()}
    return row


def matrix_limit(dtype: torch.dtype) -> float:
    """GFLOP/s in the best of several large products, by torch's default and by oneDNN."""
    left, right = torch.randn(2, 2048, 2048, dtype=dtype)
    ways: list[Callable[[], torch.Tensor]] = [lambda: left @ right]
    if torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(right, len(left))
        ways.append(lambda: torch.ops.mkldnn._linear_pointwise(left, packed, None, "none", [], ""))
    times = []
    for way in ways * 6:
        start = time.monotonic()
        way()[0, 0].item()
        times.append(time.monotonic() - start)
    return 2 * len(left) ** 3 / min(times) / 1e9
