"""Predict, correct and retrain, with the corrections taken from true labels. It scores on validation images.

    python -m benchmarks.correction_loop OUTPUT_DIR data_dir=DATA [--only DATASET ...] [--seed N]

Three arms label the same photos. Two correct five images in each cycle, chosen by gipl's ranking or at random. As
in `gipl predict`, the first five are always random. The third draws every box of random images from scratch, for
as many edits as the first has made.
"""

import argparse
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import gipl
from benchmarks.own_data import benchmark_dataset, write_coco
from gipl.config.compose import compose
from gipl.data.prompts import class_prompts
from gipl.data.records import Image, Images, confident
from gipl.evaluation.mistakes import judge
from gipl.evaluation.scores import scores_of
from gipl.evaluation.to_correct import in_order_of_gain
from gipl.nn.feature_cache import FeatureCache
from gipl.terminal import quietly

DATASETS = ("aquarium", "bccd", "chess")
PHOTOS, SCORED, CYCLES, EACH = 30, 26, 3, 5


def edits(truth: Image, found: Image) -> int:
    """Deleting, drawing, moving or renaming a box is one edit each."""
    judged = judge(0, truth, found.boxes)
    right = {one.meant for one in judged if one.kind == "true"}
    mended = {one.meant for one in judged if one.kind in ("wrong_class", "loose_box")} - right
    return (len(judged) - len(right)) + (len(truth.objects) - len(right) - len(mended))


class Loop:
    def __init__(self, name: str, output: Path, overrides: list[str], seed: int) -> None:
        dataset = benchmark_dataset(name, overrides)
        self.name, self.output, self.overrides, self.seed = name, output, overrides, seed
        self.classes = class_prompts(dataset.classes, compose([f"dataset={name}"]).runs[0][1].dataset, "{}")
        self.photos: Images = tuple(random.Random(seed).sample(dataset.splits["train"].images, PHOTOS))
        self.scored = dataset.splits["val"].images[:SCORED]
        self.by_name = gipl.from_classes(self.classes, [image.path for image in self.photos])
        self.first = self.by_name.label(self.photos)

    def start(self) -> float:
        found = confident(self.by_name.rank(self.scored, 300), self.by_name.min_score)
        return scores_of(self.scored, found, self.classes, 300, self.by_name.min_score, False)["F1"]

    def train(self, arm: str, done: Sequence[Image]) -> gipl.Run:
        root = self.output / "data" / f"{self.name}-{self.seed}-{arm}-{len(done)}"
        write_coco(root, "train", tuple(done), self.classes)
        write_coco(root, "val", self.scored, self.classes)
        settings = ("dataset=coco", f"dataset.root={root}", "dataset.complete=all", f"output_dir={self.output}")
        return gipl.train(*settings, *self.overrides)

    def predict(self, run: gipl.Run, images: Images) -> Images:
        model, cache = gipl.load(run.folder), FeatureCache(self.output / "stages" / "features", 24e9)
        for owner in (model._runner, *vars(vars(model._refiner)["models"]).values()):
            owner.cache = cache  # the photos are the same in every cycle
        return model.label(images)

    def correct(self, arm: str) -> list[tuple[float, int]]:
        """The F1 after each cycle, and the edits so far."""
        truth, done, curve, made, run = {i.path: i for i in self.photos}, list[Image](), [], 0, None
        for _ in range(CYCLES):
            left = tuple(image for image in self.first if truth[image.path] not in done)[
                : None if arm == "ranked" and run else EACH
            ]
            found = self.predict(run, tuple(replace(image, boxes=()) for image in left)) if run else left
            given = [sum(box.label == at for image in done for box in image.objects) for at in range(len(self.classes))]
            for image in in_order_of_gain(found, given)[:EACH]:
                done.append(truth[image.path])
                made += edits(done[-1], image)
            run = self.train(arm, done)
            curve.append((run.result["metrics"]["F1"], made))
        return curve

    def from_scratch(self, budget: int) -> tuple[float, int]:
        def drawn(count: int) -> int:
            return sum(len(image.objects) for image in self.photos[:count])

        count = min(range(1, PHOTOS + 1), key=lambda count: abs(drawn(count) - budget))
        return self.train("scratch", self.photos[:count]).result["metrics"]["F1"], drawn(count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--only", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    for dataset_name in flags.only:
        with quietly():
            loop = Loop(dataset_name, flags.output, flags.overrides, flags.seed)
            curves = {arm: loop.correct(arm) for arm in ("ranked", "random")}
            curves["from scratch"] = [loop.from_scratch(budget) for _, budget in curves["ranked"]]
            zero_shot = loop.start()
        for arm, points in curves.items():
            steps = ", ".join(f"{score:.1f} ({made} edits)" for score, made in points)
            print(f"{dataset_name}, seed {flags.seed}, {arm}: F1 {zero_shot:.1f}, then {steps}", flush=True)
