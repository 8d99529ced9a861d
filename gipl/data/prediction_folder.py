"""The names in an output folder of `gipl predict`. Dataset readers need them, to keep drawn pictures out."""

from collections.abc import Collection
from pathlib import Path

BOXES = "predictions.json"
PICTURES = "pictures"  # with the boxes drawn
ORIGINALS = "originals"  # the images as they were given
MANIFEST = ".gipl-predict.json"  # the files in those two folders that gipl made
SIGNATURE = "Written by gipl."  # at the start of every COCO file of ours


def made_folders(folder: Path, names: Collection[str], is_root: bool) -> tuple[str, ...]:
    """The subfolders to skip, given the `names` in `folder`. Originals are read only if it is the dataset's root."""
    if MANIFEST in names or (PICTURES in names and _is_signed(folder / BOXES)):
        return (PICTURES,) if is_root else (PICTURES, ORIGINALS)
    return ()


def _is_signed(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(200)
