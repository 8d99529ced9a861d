"""`gipl predict`: a finished run's model on new images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gipl.data.fingerprints import Fingerprints, reading_notes
from gipl.data.image_folders import list_images
from gipl.data.prediction_folder import BOXES, PICTURES
from gipl.errors import UserError, listing
from gipl.runs.card import CARD, MODEL, RESTORE, read_card
from gipl.runs.predictions import check_replaceable, write_predictions
from gipl.runs.specs import Compute
from gipl.runs.status import RESULT
from gipl.runs.weights import fetch
from gipl.terminal import counted, say, show_table


def predict(run: Path, inputs: Sequence[Path], out: Path, min_score: float | None, weights: str | None) -> None:
    if not (run / MODEL / CARD).is_file():
        runs = sorted(str(path.parent) for path in run.glob(f"*/{RESULT}"))
        remedy = f"Give one of the runs in it:{listing(runs)}" if runs else "Give the run folder that training printed."
        if (run / RESULT).is_file():
            remedy = RESTORE
        raise UserError(f"{run} is not a finished run: it has no {MODEL}/{CARD}. {remedy}")
    card = read_card(run / MODEL)
    if card.output is None:
        raise UserError(f"{run / MODEL} holds an unfinished stage's model. Give the run folder that training printed.")
    check_replaceable(out, inputs)
    listed, faults, notes = list_images(inputs, skip=out / PICTURES)
    fingerprints = Fingerprints()
    faults += fingerprints.faults(listed).values()
    if not (readable := fingerprints.of(listed)):
        raise UserError(f"No image can be read:{listing(faults)}")
    images = tuple(replace(image, id=n) for n, image in enumerate((i for i in listed if i.path in readable), start=1))
    for note in (*notes, *reading_notes(readable)):
        say(note, "yellow")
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
    found = detect(detector, images, output.nms, output.max_detections, "Predicting", min_score)
    write_predictions(out, found, classes, dict(enumerate(output.category_ids)))

    counts = Counter(box.label for image in found for box in image.boxes)
    rows = [[name, str(counts[label])] for label, name in enumerate(classes)]
    show_table(
        f"Found in {counted(len(found), 'image')}, at a score of {min_score:g} or more", ["class", "boxes"], rows
    )
    say(f"Boxes: {out / BOXES}\nPictures: {out / PICTURES}\nFor more boxes or fewer, set --min-score.")
    if faults:
        skipped = listing(faults, most=len(faults))
        raise UserError(f"Skipped {counted(len(faults), 'image')} that cannot be read. The others are done.{skipped}")
