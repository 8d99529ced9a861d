"""The names in an output folder of `gipl predict`. Dataset readers need them, to keep drawn pictures out."""

from collections.abc import Collection
from pathlib import Path

BOXES = "predictions.json"
PICTURES = "pictures"  # with the boxes drawn
ORIGINALS = "originals"  # the images as they were given
MANIFEST = ".gipl-predict.json"  # the files that gipl made, besides the boxes file and the record
RECORD = "model_labelled.gipl"  # every box as gipl wrote it, so that corrections can be told from it
IMAGES, LABELS = "images", "labels"  # YOLO's trainers need these names, so IMAGES then takes the place of ORIGINALS
COUNTS, TO_CORRECT = "counts.csv", "to_correct.csv"
UNFINISHED = ".gipl-unfinished"  # a folder for the frames and boxes of a command that has not ended
SIGNATURE = "Written by gipl."  # at the start of every COCO file of ours


def made_folders(folder: Path, names: Collection[str], is_root: bool) -> tuple[str, ...]:
    """The subfolders to skip, given the `names` in `folder`. Originals are read only if it is the dataset's root."""
    if MANIFEST in names or (PICTURES in names and _is_signed(folder / BOXES)):
        if is_root:
            return (PICTURES,)
        return (PICTURES, ORIGINALS, *((IMAGES, LABELS) if RECORD in names and "data.yaml" in names else ()))
    return ()


def _is_signed(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(200)
