"""The data of one run: what it may learn from, and what it is scored on."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from gipl.config.schema import Config
from gipl.data.clean import clean
from gipl.data.demo import demo_root
from gipl.data.formats import coco
from gipl.data.records import Dataset, Image, Split
from gipl.data.shots import draw_shots
from gipl.errors import UserError, listing
from gipl.files import digest, file_digest
from gipl.terminal import counted

MIN_CAP = 300


@dataclass(frozen=True)
class Task:
    name: str
    classes: tuple[str, ...]
    support: Split  # without images for a run that trains nothing
    scored: Split  # the images to predict on; there is a score only where they have labels
    scored_name: str
    max_detections: int
    digests: dict[Path, str]  # of each image's bytes
    source: str | None  # a digest of all the labels that the support set is drawn from
    notes: tuple[str, ...]  # what the user should know about this data


class Tasks:
    """Loads the tasks of one command, reading each dataset once."""

    def __init__(self) -> None:
        self._read = cache(_read)

    def load(self, config: Config) -> Task:
        root = (
            Path(config.dataset.root).expanduser()
            if config.dataset.root
            else demo_root(Path(config.output_dir).expanduser())
        )
        dataset, repairs, sources = self._read(root, _shot_file(config))
        support = _support(dataset, config) if config.trains else None
        scored_name, scored = _scored(dataset, support, config.eval.split)
        support = support or replace(scored, images=())
        task = Task(
            name=root.resolve().name if config.dataset.root else config.dataset.name,
            classes=dataset.classes,
            support=support,
            scored=scored,
            scored_name=scored_name,
            max_detections=_cap(dataset) if config.eval.max_detections == "auto" else config.eval.max_detections,
            digests={image.path: file_digest(image.path) for image in (*support.images, *scored.images)},
            source=sources[_shot_file(config) or "train"] if config.trains else None,
            notes=(),
        )
        if scored_name not in ("support", "train"):
            _check_apart(task)
        return replace(task, notes=(*_notes(task, dataset, config), *repairs))


def _shot_file(config: Config) -> str | None:
    return f"{config.shots}_shot" if config.trains and config.shot == "file" and config.shots != "all" else None


def _read(root: Path, shot_file: str | None) -> tuple[Dataset, list[str], dict[str, str]]:
    """The cleaned dataset, its repairs, and a digest of each split's labels."""
    if not root.is_dir():
        raise UserError(f"dataset.root names {root}, which is not a folder. Give the folder that holds annotations/.")
    dataset = coco.read(root, shot_file)
    if not dataset.classes:
        raise UserError(f"The label files in {root / 'annotations'} list no categories. List each class there.")
    # A list of unlabelled images may name no categories, and its predictions still need ids.
    ids = next(split.category_ids for split in dataset.splits.values() if split.category_ids)
    splits, notes = {}, []
    for name, split in dataset.splits.items():
        splits[name], repairs = clean(replace(split, category_ids=split.category_ids or ids))
        notes += [f"{split.file.name}: {counted(count, 'box')} {repair}." for repair, count in repairs.items()]
    sources = {
        name: digest([[image.name, box_content(image)] for image in split.images]) for name, split in splits.items()
    }
    return replace(dataset, splits=splits), notes, sources


def box_content(image: Image) -> list[object]:
    return [[box.xyxy, box.label, box.ignore] for box in image.boxes]


def _support(dataset: Dataset, config: Config) -> Split:
    split = dataset.splits.get(_shot_file(config) or "train")
    if split is None:
        raise UserError(
            f"{dataset.root / 'annotations' / 'train.json'} does not exist. Add it or, "
            "to train on the dataset's K_shot.json, pass shot=file shots=K."
        )
    if not split.labelled:
        raise UserError(f"{split.file} has no box to train on. Label a few objects, or use branch=zero_shot.")
    if config.shots == "all" or config.shot == "file":
        return replace(split, images=tuple(image for image in split.images if image.objects))
    return replace(
        split, images=draw_shots(split.images, dataset.classes, config.shots, config.seed, config.shot == "image")
    )


def _scored(dataset: Dataset, support: Split | None, name: str) -> tuple[str, Split]:
    options = {name: split for name, split in dataset.splits.items() if name in ("val", "test")}
    if train := dataset.splits.get("train"):
        taken = {image.path for image in support.images} if support else set()
        options["rest"] = replace(train, images=tuple(image for image in train.images if image.path not in taken))
    if support:
        options["support"] = support
    options = {name: split for name, split in options.items() if split.images}
    if name == "auto":
        if held_out := next((name for name in ("test", "val") if name in options), None):
            return held_out, options[held_out]
        if train and train.images:
            return "train", replace(train, images=tuple(replace(image, boxes=()) for image in train.images))
        if support:
            return "support", replace(support, images=tuple(replace(image, boxes=()) for image in support.images))
        raise UserError(f"The label files in {dataset.root / 'annotations'} list no images. List them there.")
    if name not in options:
        raise UserError(
            f"eval.split={name} has no images in {dataset.root}. Choose from {', '.join(['auto', *options])}."
        )
    return name, options[name]


def _cap(dataset: Dataset) -> int:
    """Room for half as many detections again as the most crowded image has objects."""
    most = max(len(image.objects) for split in dataset.splits.values() for image in split.images)
    return max(MIN_CAP, 100 * math.ceil(1.5 * most / 100))


def _check_apart(task: Task) -> None:
    learned = {task.digests[image.path]: image.path for image in task.support.images}
    shared = [
        f"{learned[task.digests[image.path]]} and {image.path}"
        for image in task.scored.images
        if task.digests[image.path] in learned
    ]
    if shared:
        raise UserError(
            f"The same image is in the support set and in the {task.scored_name} split, which would inflate the score. "
            f"Take it out of {task.support.file} or {task.scored.file}:{listing(shared)}"
        )


def _notes(task: Task, dataset: Dataset, config: Config) -> Iterator[str]:
    if config.dataset.format == "demo":
        yield "The demo's data is synthetic, drawn from a seed. Its scores say nothing about real images."
    if not task.scored.labelled:
        yield f"There are no held-out labels, so there is no score, only predictions on the {task.scored_name} images."
    elif task.scored_name == "support":
        yield "The scores are on the support images, which the model trains on. They say nothing about new images."
    elif task.scored_name == "val" and config.eval.split == "auto":
        yield "There is no test split, so the scores are on val."
    if unlisted := [name for label, name in enumerate(task.classes) if label not in task.scored.category_ids]:
        yield f"{task.scored.file.name} lacks these classes, so predictions.json does too: {', '.join(unlisted)}."
    if not config.trains:
        return

    counts = Counter(label for image in task.support.images for label in {box.label for box in image.objects})
    wanted = 1 if config.shots == "all" or config.shot == "file" else config.shots
    if short := [f"{name} ({counts[label]})" for label, name in enumerate(task.classes) if counts[label] < wanted]:
        yield f"Too few labelled train images, so these classes use what there is: {', '.join(short)}."
    if config.shots == "all":
        if empty := len(dataset.splits["train"].images) - len(task.support.images):
            yield f"Left out of training for having no boxes: {counted(empty, 'image')}."
    elif config.shot == "instance":
        labelled = {image.id: len(image.objects) for image in dataset.splits["train"].images}
        if left_out := sum(labelled[image.id] - len(image.objects) for image in task.support.images):
            yield f"This draw leaves out {counted(left_out, 'labelled box')} of its images. shot=image keeps them."
