"""Folders such as a user would have, made from the train and validation images of the benchmark's datasets."""

from dataclasses import replace
from pathlib import Path

from gipl.config.compose import compose
from gipl.data.export import coco_file
from gipl.data.records import Dataset, Images
from gipl.data.task import Tasks
from gipl.files import write_json


def benchmark_dataset(name: str, overrides: list[str]) -> Dataset:
    [(_, config)] = compose([f"dataset={name}", *overrides]).runs
    return Tasks().dataset(config, None)


def write_coco(root: Path, split: str, images: Images, classes: tuple[str, ...]) -> None:
    """The images are linked. One without a box is listed too, as an export from a labelling tool lists it."""
    (root / split).mkdir(parents=True, exist_ok=True)
    for image in images:
        if not (link := root / split / image.path.name).exists():
            link.symlink_to(image.path.absolute())
    named = tuple(replace(image, id=number, name=image.path.name) for number, image in enumerate(images, start=1))
    file = coco_file(named, classes, {label: label + 1 for label in range(len(classes))})
    write_json(root / "annotations" / f"{split}.json", file)
