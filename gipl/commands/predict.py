"""`gipl predict`: a finished run's model on new images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gipl.api.isolation import isolated
from gipl.api.model import load
from gipl.data.fingerprints import Fingerprints, reading_notes
from gipl.data.image_folders import list_images
from gipl.data.prediction_folder import BOXES, PICTURES
from gipl.errors import UserError, listing
from gipl.hub.card import read_run_card
from gipl.store.predictions import check_replaceable, write_predictions
from gipl.terminal import counted, say, show_table


def predict(
    run: Path,
    inputs: Sequence[Path],
    out: Path,
    min_score: float | None,
    weights: str | None,
    refine_weights: Sequence[str],
    allow: Sequence[str],
    config_dir: Path | None,
) -> None:
    _, output = read_run_card(run, allow)  # loading takes seconds, so every quick check comes first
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
    with isolated([Path()]):
        model = load(run, weights=weights, refine_weights=refine_weights, allow=allow, config_dir=config_dir)
        model.hardware.announce()
        classes, min_score = model.classes, model.min_score if min_score is None else min_score
        found = model.label(images, min_score, "Predicting")
    write_predictions(out, found, classes, dict(enumerate(output.category_ids)))

    counts = Counter(box.label for image in found for box in image.boxes)
    rows = [[name, str(counts[label])] for label, name in enumerate(classes)]
    show_table(
        f"Found in {counted(len(found), 'image')}, at a score of {min_score:g} or more", ["class", "boxes"], rows
    )
    say(f"Boxes: {out / BOXES}\nPictures: {out / PICTURES}\nFor more boxes or fewer, set --min-score.")
    if faults:
        skipped = listing(faults, limit=len(faults))
        raise UserError(f"Skipped {counted(len(faults), 'image')} that cannot be read. The others are done.{skipped}")
