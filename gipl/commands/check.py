"""`gipl check`: a dataset as training will read it."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gipl.api.isolation import isolated
from gipl.config.compose import compose
from gipl.config.schema import Config
from gipl.data.completeness import count_roles, describe_roles
from gipl.data.dataset import dataset_name
from gipl.data.leaks import Leak
from gipl.data.pictures import SHEET_IMAGES, save_sheet
from gipl.data.prompts import class_prompts
from gipl.data.records import Dataset, Image, Images, Split
from gipl.data.splits import SPLITS
from gipl.data.task import Tasks
from gipl.errors import UserError, raise_faults
from gipl.files import slug
from gipl.hub.weights import NO_WEIGHTS
from gipl.planning.advice import advice
from gipl.planning.plan import model_spec
from gipl.terminal import console, counted, say, show_table, waiting

SIZES = {"smallest": 0, "5%": 5, "median": 50, "95%": 95, "largest": 100}


def check(overrides: Sequence[str], as_json: bool, config_dir: Path | None, config_name: str) -> None:
    with isolated([Path()]):
        sweep = compose(overrides, [config_dir] if config_dir else [], config_name)
        if len(sweep.runs) > 1:
            raise UserError("gipl check reads one dataset, and this preset is a sweep. Use gipl train dry_run=true.")
        _check(sweep.runs[0][1], as_json)


def _check(config: Config, as_json: bool) -> None:
    tasks = Tasks()
    console.quiet = as_json
    try:
        with waiting("Reading the dataset"):
            summary = _summarise(tasks.dataset(config, r"\d+_shot"), config, tasks)
        _show(summary)
    finally:
        console.quiet = False
    if as_json:
        print(json.dumps(summary, indent=2))
    raise_faults([UserError(fault) for fault in summary["faults"]], limit=len(summary["faults"]))


def _summarise(dataset: Dataset, config: Config, tasks: Tasks) -> dict[str, Any]:
    name = dataset_name(config.dataset, dataset.root)
    broken = tasks.fingerprints(config).faults(image for split in dataset.splits.values() for image in split.images)
    faults = [*dataset.faults, *broken.values()]
    notes, leaks = (dataset.notes, []) if faults else _as_a_run(config, tasks, dataset)
    sheets = {}
    for split_name, split in dataset.splits.items():
        sound = tuple(image for image in split.images if image.path not in broken)
        if shown := _sample(sound):
            sheets[split_name] = config.output / "check" / f"{slug(name)}_{split_name}.jpg"
            save_sheet(
                sheets[split_name],
                shown,
                dataset.classes,
                f"{name}: {counted(len(shown), split_name + ' image')}",
                frames=False,
            )
    counts = {split_name: _counts(split, dataset.classes) for split_name, split in dataset.splits.items()}
    prompts = class_prompts(dataset.classes, config.dataset, config.detector.prompt) if config.detector.prompt else ()
    return {
        "name": name,
        "classes": dataset.classes,
        "prompts": dict(zip(dataset.classes, prompts, strict=False)),
        "splits": {split: counts[split] for split in SPLITS if split in counts},
        "shot_files": {split: values for split, values in counts.items() if split not in SPLITS},
        "notes": notes,
        "sheets": [str(path) for path in sheets.values()],
        "faults": list(dict.fromkeys(map(str, (*faults, *leaks)))),
    }


def _sample(images: Images) -> Images:
    """An image of each class, and then others from all through the split."""
    labelled = [image for image in images if image.boxes] or images
    of_class = {box.label: image for image in reversed(labelled) for box in image.boxes}
    spread = labelled[:: max(1, len(labelled) // SHEET_IMAGES)]
    return tuple({image.path: image for image in (*of_class.values(), *spread)}.values())[:SHEET_IMAGES]


def _sides(images: Sequence[Image]) -> np.ndarray:
    corners = np.array([box.xyxy for image in images for box in image.boxes]).reshape(-1, 4)
    return np.sqrt((corners[:, 2:] - corners[:, :2]).prod(axis=1))


def _counts(split: Split, classes: Sequence[str]) -> dict[str, Any]:
    boxes = Counter(box.label for image in split.images for box in image.boxes)
    images = Counter(label for image in split.images for label in {box.label for box in image.boxes})
    sides = _sides(split.images)
    return {
        "images": len(split.images),
        "boxes": boxes.total(),
        "ignored": sum(len(image.ignored) for image in split.images),
        "images_without_boxes": sum(not image.boxes for image in split.images),
        "most_boxes_in_an_image": max((len(image.boxes) for image in split.images), default=0),
        "box_side": {word: round(np.percentile(sides, share), 1) for word, share in SIZES.items() if sides.size},
        "per_class": {name: {"images": images[label], "boxes": boxes[label]} for label, name in enumerate(classes)},
        "repairs": dict(split.repairs),
        "labels": str(split.file),
    }


def _as_a_run(config: Config, tasks: Tasks, dataset: Dataset) -> tuple[Sequence[str], list[UserError]]:
    """The notes that a run with these settings would give, and its refusal if the data would leak into its score."""
    try:
        task = tasks.load(config)
        return (
            *task.notes,
            *describe_roles(count_roles(task.train, task.support.images, config.dataset.complete)),
            *advice(config.detector.name, config.detector.weights or NO_WEIGHTS, task, model_spec(config, task)),
        ), []
    except Leak as leak:
        return dataset.notes, [leak]
    except UserError as error:  # the files are sound, and other settings may suit them
        return (*dataset.notes, f"A run with these settings would stop: {error}"), []


def _show(summary: Mapping[str, Any]) -> None:
    splits = {**summary["splits"], **summary["shot_files"]}
    totals = ("images", "images_without_boxes", "boxes", "ignored", "most_boxes_in_an_image")
    show_table(
        f"{summary['name']}: {counted(len(summary['classes']), 'class')}",
        ["split", "images", "without boxes", "boxes", "crowd or difficult", "most in an image"],
        [[name, *(f"{split[key]:,}" for key in totals)] for name, split in splits.items()],
    )
    rows = [
        [name, *("{boxes:,} ({images:,})".format(**split["per_class"][name]) for split in splits.values())]
        + ([summary["prompts"][name]] if summary["prompts"] else [])
        for name in summary["classes"]
    ]
    show_table("Boxes (and images) by class", ["class", *splits, *(["prompt"] if summary["prompts"] else [])], rows)
    rows = [[name, *map("{:g}".format, split["box_side"].values())] for name, split in splits.items() if split["boxes"]]
    show_table("Box sizes: the side of a square of equal area, in pixels", ["split", *SIZES], rows)
    for name, split in splits.items():
        say(f"{name} is read from {split['labels']}", "dim")
    for note in summary["notes"]:
        say(note, "yellow")
    say("\nPictures with the boxes drawn:" + "".join(f"\n  {path}" for path in summary["sheets"]))
    if not summary["faults"]:
        say("Every file can be read.", "green")
