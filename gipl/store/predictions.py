"""The output folder of `gipl predict`: the boxes, a picture of each image, and the images, which make it a dataset."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from gipl.data.export import INFO, CategoryIds, coco_file
from gipl.data.pictures import save_picture
from gipl.data.prediction_folder import BOXES, MANIFEST, ORIGINALS, PICTURES
from gipl.data.records import Images
from gipl.errors import UserError
from gipl.files import digest, hardlink, read_json, write_json
from gipl.terminal import track


def check_replaceable(out: Path, inputs: Sequence[Path]) -> None:
    """Only an earlier output of this command may be overwritten: not a run's predictions, nor corrected labels."""
    if any(source.resolve().is_relative_to((out / PICTURES).resolve()) for source in inputs):
        raise UserError(f"The pictures would be written among the images in {out / PICTURES}. Choose another --out.")
    if (out / BOXES).exists():
        earlier = read_json(out / BOXES)
        if not isinstance(earlier, dict) or earlier != _with_digest(earlier):
            raise UserError(f"{out / BOXES} exists, and is not as gipl predict left it. Choose another --out.")
    ours = {PurePosixPath(name).parts[0] for name in _made_before(out)}
    for folder in (out / name for name in (PICTURES, ORIGINALS) if name not in ours):
        if folder.is_dir() and any(folder.iterdir()):
            raise UserError(f"{folder} holds files that gipl predict did not write. Choose another --out.")


def write_predictions(out: Path, found: Images, classes: Sequence[str], category_ids: CategoryIds) -> None:
    """Replace the earlier output. Files that the user has added stay, and so do the images that were just read."""
    place = out.resolve()
    sources = {image.name: _location(image.path) for image in found}
    pictures = {f"{PICTURES}/{image.name}.jpg": image for image in found}
    copies = {
        f"{ORIGINALS}/{name}": path
        for name, path in sources.items()
        if path not in (_location(out / name), place / ORIGINALS / name)
    }
    before, read = _made_before(out), set(sources.values())
    if taken := [name for name in copies if (name not in before and (out / name).exists()) or place / name in read]:
        raise UserError(f"{out / taken[0]} is in the way of {copies[taken[0]]}. Choose another --out.")
    made = {*pictures, *copies, *(name for name in before if place / name in read)}

    write_json(out / MANIFEST, sorted(made | before))  # first, so that a command that is stopped leaves no orphans
    write_json(out / BOXES, _with_digest(coco_file(found, classes, category_ids)))
    _remove(out, before - made)
    for name, path in copies.items():
        hardlink(path.resolve(), out / name)
    for name, image in track(list(pictures.items()), "Drawing"):
        save_picture(out / name, image, classes)
    write_json(out / MANIFEST, sorted(made))


def _location(path: Path) -> Path:
    """Where this directory entry really is. If the file itself is a link, that is not followed."""
    return path.parent.resolve() / path.name


def _made_before(out: Path) -> set[str]:
    """The files of the earlier output, as paths from `out`. Each image in its boxes file has a picture."""
    names: list[object] = []
    with suppress(OSError, UserError, TypeError):
        names += read_json(out / MANIFEST)
    with suppress(OSError, UserError, TypeError, KeyError):
        names += [f"{PICTURES}/{image['file_name']}.jpg" for image in read_json(out / BOXES)["images"]]
    inside = (f"{PICTURES}/", f"{ORIGINALS}/")
    return {name for name in map(str, names) if name.startswith(inside) and ".." not in Path(name).parts}


def _remove(out: Path, names: Iterable[str]) -> None:
    for name in names:
        (out / name).unlink(missing_ok=True)
        with suppress(OSError):  # at the first folder that holds something else
            for folder in Path(name).parents[:-1]:
                (out / folder).rmdir()


def _with_digest(file: dict[str, Any]) -> dict[str, Any]:
    """The file with a digest of its content, which no longer fits once somebody has corrected it."""
    return {**file, "info": {**INFO, "digest": digest({**file, "info": None})}}
