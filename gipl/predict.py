"""`gipl predict`: a finished run's model on new images."""

from collections import Counter
from pathlib import Path
from typing import Any

from gipl.data.export import INFO, coco_file
from gipl.data.images import check_images, find_images
from gipl.data.pictures import save_picture
from gipl.data.records import confident
from gipl.errors import UserError, listing
from gipl.files import digest, read_json, write_json
from gipl.runs.card import CARD, read_card
from gipl.runs.folder import MODEL
from gipl.runs.specs import Compute
from gipl.runs.status import RESULT
from gipl.runs.weights import fetch
from gipl.terminal import counted, say, show_table, track


def predict(run: Path, source: Path, out: Path, min_score: float | None, weights: str | None) -> None:
    if not (run / MODEL / CARD).is_file():
        runs = sorted(str(path.parent) for path in run.glob(f"*/{RESULT}"))
        remedy = f"Give one of the runs in it:{listing(runs)}" if runs else "Give the run folder that training printed."
        raise UserError(f"{run} is not a finished run: it has no {MODEL}/{CARD}. {remedy}")
    card = read_card(run / MODEL)
    if card.output is None:
        raise UserError(f"{run / MODEL} holds an unfinished stage's model. Give the run folder that training printed.")
    boxes_file, pictures = out / "predictions.json", out / "pictures"
    _check_ours(boxes_file, pictures, source)
    images = find_images(source, skip=pictures)
    check_images(images)
    out.mkdir(parents=True, exist_ok=True)
    try:
        base = fetch(weights or card.base.weights, card.base.vocabulary, None if weights else card.base.revision)
    except UserError as error:
        raise UserError(f"{error} Pass their path with --weights.") from error

    # torch takes seconds to import, so the checks above come first.
    from gipl.evaluation.detect import detect
    from gipl.training.model_files import load_detector

    classes, output = card.model.classes, card.output
    min_score = output.min_score if min_score is None else min_score
    detector = load_detector(card.model, base, Compute(device="auto", precision=output.precision), run / MODEL)
    found = confident(detect(detector, images, output.nms, output.max_detections, "Predicting"), min_score)
    write_json(boxes_file, _sealed(coco_file(found, classes, dict(enumerate(output.category_ids)))))
    for image in track(found, "Drawing"):
        save_picture(pictures / f"{image.name}.jpg", image, classes)

    counts = Counter(box.label for image in found for box in image.boxes)
    rows = [[name, str(counts[label])] for label, name in enumerate(classes)]
    show_table(
        f"Found in {counted(len(found), 'image')}, at a score of {min_score:g} or more", ["class", "boxes"], rows
    )
    say(f"Boxes: {boxes_file}\nPictures: {pictures}\nFor more boxes or fewer, set --min-score.")


def _sealed(file: dict[str, Any]) -> dict[str, Any]:
    """The file with a digest of its content, which no longer fits once somebody has corrected it."""
    return {**file, "info": {**INFO, "digest": digest({**file, "info": None})}}


def _check_ours(boxes_file: Path, pictures: Path, source: Path) -> None:
    """Only an earlier output of this command may be overwritten: not a run's predictions, nor corrected labels."""
    if source.resolve().is_relative_to(pictures.resolve()):
        raise UserError(f"The pictures would be written among the images in {pictures}. Choose another --out.")
    if boxes_file.exists():
        earlier = read_json(boxes_file)
        if not isinstance(earlier, dict) or earlier != _sealed(earlier):
            raise UserError(f"{boxes_file} exists, and is not as gipl predict left it. Choose another --out.")
