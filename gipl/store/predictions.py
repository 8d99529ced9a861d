"""The output folder of `gipl predict`: the boxes, counts, pictures and the images, which make it a dataset."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from gipl.data.export import INFO, CategoryIds, coco_file
from gipl.data.pictures import save_picture, with_detections
from gipl.data.prediction_folder import BOXES, COUNTS, IMAGES, LABELS, MANIFEST, ORIGINALS, PICTURES, TO_CORRECT
from gipl.data.records import Images
from gipl.data.video import Video
from gipl.errors import UserError
from gipl.files import digest, hardlink, read_json, write_json
from gipl.spreadsheet import write_csv
from gipl.store.label_folder import LabelFolder, location
from gipl.terminal import track, waiting

FOLDERS, FILES = (PICTURES, ORIGINALS, IMAGES, LABELS), (COUNTS, TO_CORRECT)


def check_replaceable(out: Path, inputs: Sequence[Path], form: str) -> None:
    """Only an earlier output of this command may be overwritten: not a run's predictions, nor corrected labels."""
    if any(source.resolve().is_relative_to((out / PICTURES).resolve()) for source in inputs):
        raise UserError(f"The pictures would be written among the images in {out / PICTURES}. Choose another --out.")
    if form == "yolo" and any(source.resolve() == out.resolve() for source in inputs):
        raise UserError("A YOLO folder has its images in a subfolder, so it cannot be the input. Choose another --out.")
    if (out / BOXES).exists():
        earlier = read_json(out / BOXES)
        if not isinstance(earlier, dict) or earlier != _with_digest(earlier):
            raise UserError(f"{out / BOXES} exists, and is not as gipl predict left it. Choose another --out.")
    ours = {PurePosixPath(name).parts[0] for name in _made_before(out)}
    wanted = (PICTURES, *FILES, *((IMAGES, LABELS) if form == "yolo" else (ORIGINALS,)))
    for path in (out / name for name in wanted if name not in ours):
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            what = "is a file" if path.is_file() else "holds files"
            raise UserError(f"{path} {what} that gipl predict did not write. Choose another --out.")


@waiting("Writing the boxes")
def write_predictions(
    labels: LabelFolder,
    found: Images,
    classes: Sequence[str],
    category_ids: CategoryIds,
    to_correct: Images,
    videos: Sequence[Video],
) -> None:
    """Replace the earlier output. What the user has added or corrected stays, and so do the images that were read."""
    out, place = labels.out, labels.out.resolve()
    sources = {image.name: location(image.path) for image in found}
    frames = {f"{PICTURES}/{one.name}.mp4": [i for i in found if i.name.startswith(f"{one.name}/")] for one in videos}
    in_videos = {image.name for own in frames.values() for image in own}
    pictures = {f"{PICTURES}/{image.name}.jpg": image for image in found if image.name not in in_videos}
    copies = {labels.homes[name]: path for name, path in sources.items() if path != location(out / labels.homes[name])}
    before, read = _made_before(out), set(sources.values())
    if taken := [name for name in copies if (name not in before and (out / name).exists()) or place / name in read]:
        raise UserError(f"{out / taken[0]} is in the way of {copies[taken[0]]}. Choose another --out.")
    made = {*pictures, *frames, *copies, *FILES, *labels.files(), *(name for name in before if place / name in read)}

    write_json(out / MANIFEST, sorted(made | before))  # first, so that a command that is stopped leaves no orphans
    write_json(out / BOXES, _with_digest(coco_file(found, classes, category_ids)))
    for name, path in copies.items():
        hardlink(path.resolve(), out / name)
    kept = labels.write(found)
    _remove(out, before - made - kept)
    counts = (Counter(box.label for box in image.boxes) for image in found)
    rows = ([image.name, *(own[at] for at in range(len(classes)))] for image, own in zip(found, counts, strict=True))
    write_csv(out / COUNTS, ["file_name", *classes], rows)
    write_csv(out / TO_CORRECT, ["file_name"], ([image.name] for image in to_correct))
    for name, image in track(list(pictures.items()), "Drawing") if pictures else ():
        save_picture(out / name, image, classes)
    for video, (name, own) in zip(videos, frames.items(), strict=True):
        video.save_drawn(out / name, (with_detections(image, classes) for image in track(own, f"Drawing {video.name}")))
    write_json(out / MANIFEST, sorted(made | (before & kept)))


def _made_before(out: Path) -> set[str]:
    """The files of the earlier output, as paths from `out`. Each image in its boxes file has a picture."""
    names: list[object] = []
    with suppress(OSError, UserError, TypeError):
        names += read_json(out / MANIFEST)
    with suppress(OSError, UserError, TypeError, KeyError):
        names += [f"{PICTURES}/{image['file_name']}.jpg" for image in read_json(out / BOXES)["images"]]
    inside = tuple(f"{folder}/" for folder in FOLDERS)
    return {n for n in map(str, names) if n in FILES or (n.startswith(inside) and ".." not in Path(n).parts)}


def _remove(out: Path, names: Iterable[str]) -> None:
    for name in names:
        (out / name).unlink(missing_ok=True)
        with suppress(OSError):  # at the first folder that holds something else
            for folder in Path(name).parents[:-1]:
                (out / folder).rmdir()


def _with_digest(file: dict[str, Any]) -> dict[str, Any]:
    """The file with a digest of its content, which no longer fits once somebody has corrected it."""
    return {**file, "info": {**INFO, "digest": digest({**file, "info": None})}}
