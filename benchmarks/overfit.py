"""Can a detector learn four images by heart? If it cannot, its loss and its predictions disagree.

    python benchmarks/overfit.py DATASET_ROOT detector=detr [more overrides]

It takes a seeded draw of four train images of a COCO dataset, trains on all their boxes and scores the same four.
"""

import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from gipl.cli import main
from gipl.data.export import coco_file
from gipl.data.finder import Finder
from gipl.data.formats import coco
from gipl.data.formats.source import Part, Source
from gipl.data.tree import Tree
from gipl.files import write_json

IMAGES = 4


def overfit(root: Path, overrides: list[str]) -> None:
    dataset = coco.read(Source(tree := Tree(root.resolve()), [Part(None, tree, Finder(tree))]))
    train = dataset.splits["train"]
    drawn = random.Random(0).sample([image for image in train.images if image.objects], IMAGES)
    images = tuple(replace(image, name=str(image.path)) for image in drawn)
    with tempfile.TemporaryDirectory() as scratch:
        subset = Path(scratch) / f"{root.name}-{IMAGES}-images"
        write_json(subset / "annotations" / "train.json", coco_file(images, dataset.classes, train.category_ids))
        main(
            [
                "train",
                "dataset=coco",
                f"dataset.root={subset}",
                "branch=finetune",
                "eval.split=support",
                "refine=none",
                *overrides,
            ]
        )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    overfit(Path(sys.argv[1]), sys.argv[2:])
