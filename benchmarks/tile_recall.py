"""How many of the objects in one DOTA image the pretrained detector finds, whole and in tiles.

    python benchmarks/tile_recall.py DOTA_FOLDER labelTxt/P0706.txt

An object counts as found when a box of its class has an IoU of 0.5 with it, and no better box has taken it.
"""

import io
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import torch
from torchvision.ops import box_convert, box_iou

from gipl.cli import main
from gipl.data.formats import dota
from gipl.files import read_json

TILES = ("null", "512", "256")
CAPS = ("auto", "5000")


def recall(root: Path, labels: str, tile: str, cap: str) -> str:
    with tempfile.TemporaryDirectory() as output, redirect_stdout(io.StringIO()):
        data = ["dataset=dota", f"dataset.root={root}", f"dataset.val={labels}", f"dataset.tile={tile}"]
        model = ["detector=owlvit", "branch=zero_shot"]
        main(["train", *data, *model, f"eval.max_detections={cap}", f"output_dir={output}"])
        [path] = Path(output).glob("*/result.json")
        result, predictions = read_json(path), read_json(path.with_name("predictions.json"))
    objects, classes = dota.parse(root / labels).objects, result["data"]["classes"]
    truth = torch.tensor([found.corners for found in objects])
    free = torch.tensor([classes.index(found.name) + 1 for found in objects])  # each one's category, until it is found
    for box in predictions:
        overlap = box_iou(box_convert(torch.tensor([box["bbox"]]), "xywh", "xyxy"), truth)[0]
        best, at = (overlap * (free == box["category_id"])).max(dim=0)
        if best >= 0.5:
            free[at] = 0
    found, metrics = int((free == 0).sum()), result["metrics"]
    return (
        f"dataset.tile={tile}: {found} of {len(objects)} ({found / len(objects):.1%}) among {len(predictions)} boxes; "
        f"VOC07 of the ships {metrics['per_class']['ship']['VOC07']:.1f}"
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    for size in TILES:
        for most in CAPS:
            print(recall(Path(sys.argv[1]), sys.argv[2], size, most))
