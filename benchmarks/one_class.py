"""One-class versions of the benchmark's datasets, made from their train and validation images.

The objects of the other classes stay in the pictures, unlabelled, as they do when a user wants only one kind.
"""

from collections.abc import Iterator
from pathlib import Path

from gipl.config.compose import compose
from gipl.data.records import Images
from gipl.data.task import Tasks
from gipl.files import write_json
from gipl.planning.plan import plan_run

CLASSES: dict[str, tuple[str, str | None]] = {  # the new class's name, and the class that it keeps; None merges all
    "nwpu": ("airplane", "airplane"),
    "aquarium": ("fish", "fish"),
    "bccd": ("white blood cell", "WBC"),
    "deeppcb": ("defect", None),
    "hituav": ("person", "person"),
    "chess": ("chess piece", None),
}
ALREADY = {"cars": "rest", "tables": "val"}  # with the split that validates them
DRAWS = ((1, 12), (1, 13), (1, 14), (2, 12), (5, 12))  # shots and seed


def one_class_draws(folder: Path, overrides: list[str], tasks: Tasks) -> Iterator[tuple[str, list[str]]]:
    """The source dataset and the overrides of each draw."""
    choices = {source: [f"dataset={source}", f"eval.split={split}"] for source, split in ALREADY.items()}
    for source, (name, kept) in CLASSES.items():
        whole = compose([f"dataset={source}", "shots=all", "eval.split=val", *overrides]).runs[0][1]
        task = plan_run(whole, tasks).task
        for split, images in (("train", task.support.images), ("val", task.scored.images)):
            _write(folder / source, split, images, name, None if kept is None else task.classes.index(kept))
        choices[source] = ["dataset=coco", f"dataset.root={folder / source}", "eval.split=val"]
    for source, choice in choices.items():
        for shots, seed in DRAWS:
            yield source, [*choice, f"shots={shots}", f"seed={seed}", *overrides]


def _write(root: Path, split: str, images: Images, name: str, label: int | None) -> None:
    (root / split).mkdir(parents=True, exist_ok=True)
    entries, boxes = [], []
    for number, image in enumerate(images):
        if corners := [box.xyxy for box in image.objects if label in (None, box.label)]:
            link = root / split / f"{number}{image.path.suffix}"
            if not link.exists():
                link.symlink_to(image.path.absolute())
            entries.append({"id": number, "file_name": link.name, "width": image.width, "height": image.height})
            boxes += [{"image_id": number, "category_id": 1, "bbox": [x, y, r - x, b - y]} for x, y, r, b in corners]
    annotations = [{"id": number, **box} for number, box in enumerate(boxes, 1)]
    content = {"images": entries, "annotations": annotations, "categories": [{"id": 1, "name": name}]}
    write_json(root / "annotations" / f"{split}.json", content)
