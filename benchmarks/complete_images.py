"""What complete and empty images teach, under each value of `dataset.complete`. No test image is used.

python -m benchmarks.complete_images OUTPUT_DIR data_dir=DATA [--only CASE ...] [--seed N]
"""

import argparse
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import gipl
from benchmarks.own_data import benchmark_dataset, write_coco
from gipl.data.records import Images
from gipl.files import read_json
from gipl.terminal import quietly

ONE_CLASS = {"shark": "aquarium", "white-king": "chess", "black-knight": "chess", "stingray": "aquarium"}
CROWDED = ("aquarium", "bccd", "chess")
LABELLED, EMPTY, NEW = 15, 20, 25  # images; NEW is the most of each kind that are scored


def one_class(name: str, output: Path, overrides: list[str], seed: int, settings: list[str]) -> None:
    """One class is the only target, and the empty images show the others."""
    dataset = benchmark_dataset(ONE_CLASS[name], overrides)
    label, root = dataset.classes.index(name), output / "data" / f"{name}-{seed}"
    images = [
        replace(image, boxes=tuple(replace(box, label=0) for box in image.objects if box.label == label))
        for split in ("train", "val")
        for image in dataset.splits[split].images
    ]
    random.Random(seed).shuffle(images)
    shown, empty = (tuple(image for image in images if bool(image.boxes) == has) for has in (True, False))
    write_coco(root, "train", shown[:LABELLED] + empty[:EMPTY], (name,))
    write_coco(root, "val", shown[LABELLED:][:NEW] + (new := empty[EMPTY:][:NEW]), (name,))
    for setting in settings:
        run = _train(root, output, f"dataset.complete={setting}", *overrides)
        kept = [box for box in read_json(run.folder / "predictions.json") if box["score"] >= run.result["min_score"]]
        first_empty = len(shown[LABELLED:][:NEW]) + 1
        false = sum(box["image_id"] >= first_empty for box in kept) / len(new)
        pseudo = run.result["rounds"][0]["pseudo_boxes"]
        print(f"{name}, {setting}: {_scores(run)}, {false:.2f} boxes in an empty image, {pseudo} pseudo boxes")
        print(f"  {run.result['data']['train_images']}", flush=True)


def crowded(name: str, output: Path, overrides: list[str], seed: int) -> None:
    """The empty label files belong to crowded images that nobody has opened."""
    dataset = benchmark_dataset(name, overrides)
    images = random.Random(seed).sample(dataset.splits["train"].images, len(dataset.splits["train"].images))
    labelled: Images = tuple(images[:LABELLED])
    fullest = Counter({at: len(image.objects) for at, image in enumerate(images[LABELLED:], LABELLED)})
    unopened = tuple(replace(images[at], boxes=()) for at, _ in fullest.most_common(EMPTY))
    for word, train in (("without", labelled), ("with", labelled + unopened)):
        write_coco(root := output / "data" / f"{name}-{word}-{seed}", "train", train, dataset.classes)
        write_coco(root, "val", dataset.splits["val"].images[:NEW], dataset.classes)
        run = _train(root, output, *overrides)
        print(f"{name}, {word} the empty files: {_scores(run)}\n  {run.result['data']['train_images']}", flush=True)


def _train(root: Path, output: Path, *overrides: str) -> gipl.Run:
    with quietly():
        return gipl.train("dataset=coco", f"dataset.root={root}", f"output_dir={output}", *overrides)


def _scores(run: gipl.Run) -> str:
    return ", ".join(f"{name} {run.result['metrics'][name]:.1f}" for name in ("AP50", "precision", "recall", "F1"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--only", nargs="+", choices=[*ONE_CLASS, *CROWDED], default=[*ONE_CLASS, *CROWDED])
    parser.add_argument("--complete", nargs="+", default=["none", "all", "auto"])
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    for case in flags.only:
        if case in ONE_CLASS:
            one_class(case, flags.output, flags.overrides, flags.seed, flags.complete)
        else:
            crowded(case, flags.output, flags.overrides, flags.seed)
