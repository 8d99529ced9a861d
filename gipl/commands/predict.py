"""`gipl predict`: a finished run's model on new images or, given only the names of classes, the pretrained one."""

import gc
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gipl.api.class_names import checked_classes, from_classes
from gipl.api.isolation import isolated
from gipl.api.loading import RefineChoice, load_parts
from gipl.api.model import Model
from gipl.chunks import chunks
from gipl.data.leaks import known_as, read_support
from gipl.data.prediction_folder import BOXES, COUNTS, IMAGES, LABELS, ORIGINALS, PICTURES, TO_CORRECT, UNFINISHED
from gipl.data.prediction_inputs import read_inputs
from gipl.data.records import Images
from gipl.data.shots import random_key
from gipl.data.tiles import windows
from gipl.errors import UserError, listing
from gipl.evaluation.to_correct import in_order_of_gain
from gipl.files import digest, file_digest
from gipl.hub.card import MODEL, read_run_card
from gipl.store.journal import Journal
from gipl.store.label_folder import LabelFolder
from gipl.store.predictions import check_replaceable, write_predictions
from gipl.terminal import command, counted, progress, say, show_table

GPU_IMAGES = 64  # between two entries of the journal
MANY_TILES = 12  # from which an image gets a progress bar of its own
NAMED = 5  # of the images to correct next


def predict(
    paths: Sequence[Path],
    names: str | None,
    out: Path,
    form: str,
    min_score: float | None,
    every: int | None,
    refine: RefineChoice,
    weights: str | None,
    refine_weights: Sequence[str],
    allow: Sequence[str],
    config_dir: Path | None,
) -> None:
    # Loading takes seconds, so every quick check comes first.
    run, inputs = _run_and_inputs(paths, names, bool(refine_weights or allow or config_dir))
    card = read_run_card(run, allow)[0] if run else None
    classes = card.model.classes if card else checked_classes(names or "")
    check_replaceable(out, inputs, form)
    images, videos, digests, faults = read_inputs(inputs, out, every)
    labels = LabelFolder(out, form, images, classes)
    out.mkdir(parents=True, exist_ok=True)
    with isolated([Path()]):
        if run:
            model = Model(*load_parts(run, weights, refine_weights, refine, "auto", allow, config_dir))
        else:
            model = from_classes(classes, weights=weights)
        model.hardware.announce()
        # A model with a second stage from before format 3 has no threshold for its detector alone.
        lacks_threshold = not card or (refine == "none" and card.refiner and not card.refiner.detector_min_score)
        if min_score is None and lacks_threshold:
            model.choose_threshold([image.path for image in images])
        min_score, category_ids = model.min_score if min_score is None else min_score, model.category_ids
        files = sorted(filter(Path.is_file, (run / MODEL).iterdir())) if run else []
        key = digest([list(map(file_digest, files)), model.detector.base.identity.digest, classes, refine, min_score])
        journal = Journal(out / UNFINISHED / f"{key}.jsonl", digests)
        _label(model, images, min_score, journal)
    del model  # to free its memory before all the boxes are read back from the journal
    gc.collect()
    found = journal.found(images)
    to_correct = _to_correct(found, classes, labels, run)
    write_predictions(labels, found, classes, dict(enumerate(category_ids)), to_correct, videos)
    shutil.rmtree(out / UNFINISHED)

    counts = Counter(box.label for image in found for box in image.boxes)
    rows = [[name, str(counts[label])] for label, name in enumerate(classes)]
    show_table(
        f"Found in {counted(len(found), 'image')}, at a score of {min_score:g} or more", ["class", "boxes"], rows
    )
    say(f"Pictures: {out / PICTURES}\nCounts: {out / COUNTS}\nBoxes: {out / BOXES}")
    say("For more boxes or fewer, set --min-score.")
    _show_next(labels, to_correct)
    if faults:
        skipped = listing(faults, limit=len(faults))
        raise UserError(f"Skipped {counted(len(faults), 'image')} that cannot be read. The others are done.{skipped}")


def _run_and_inputs(paths: Sequence[Path], names: str | None, has_flags: bool) -> tuple[Path | None, Sequence[Path]]:
    if names is None:
        if len(paths) < 2:
            raise UserError("Give a run folder and then the images or, without a run, --classes NAME,NAME.")
        return paths[0], paths[1:]
    if (paths[0] / MODEL).is_dir() and (paths[0] / BOXES).is_file():
        raise UserError(f"{paths[0]} is a run, which has its own classes. Remove it, or remove --classes.")
    if has_flags:
        raise UserError(
            "--refine-weights, --allow and --config-dir are for a run, and --classes has none. Remove them."
        )
    return None, paths


def _label(model: Model, images: Images, min_score: float, journal: Journal) -> None:
    if done := len(images) - len(to_do := journal.to_do(images)):
        say(f"Resuming after {counted(done, 'image')}.")
    size = 1 if model.hardware.device == "cpu" else GPU_IMAGES
    with progress("Predicting", len(images), done) as advance:
        for some in map(tuple, chunks(to_do, size)):
            tiles = sum(len(windows(image, model.detector.spec.tiling)) for image in some)
            title = f"Tiles of {some[0].name}" if tiles > MANY_TILES * len(some) else None
            journal.add(found := model.label(some, min_score, title))
            for _ in found:
                advance()


def _to_correct(found: Images, classes: Sequence[str], labels: LabelFolder, run: Path | None) -> Images:
    """The images that are neither corrected in this folder nor among those that the run has learned from."""
    corrected = labels.corrected()
    left = [image for image in found if image.name not in corrected]
    if run is None:  # before any training, the images with the most boxes are often just the oddest
        return tuple(sorted(left, key=lambda image: random_key(0, "correct", image.name)))
    support = read_support(run)
    given = Counter(box["class"] for boxes in support.values() for box in boxes if box["source"] == "given")
    # An image that was learned from with the model's own boxes can still be corrected.
    left = [image for image in left if all(box["source"] != "given" for box in support.get(known_as(image), ()))]
    return in_order_of_gain(tuple(left), [given[name] for name in classes])


def _show_next(labels: LabelFolder, to_correct: Images) -> None:
    out, form = labels.out, labels.form
    if kept := len(labels.corrected()):
        say(f"Left as they are, since somebody has made or changed them: {counted(kept, 'label file')}.")
    if not to_correct:
        return
    say(f"\nTo improve it, correct every box in a few images. Begin with these ({out / TO_CORRECT} has more):")
    say("\n".join(f"  {image.name}" for image in to_correct[:NAMED]))
    folder = out / ORIGINALS if (out / ORIGINALS).is_dir() else out
    where = {
        "coco": f"Import {out / BOXES} into CVAT or Label Studio, "
        "or add --format voc or labelme. With the corrected file in its place",
        "yolo": f"In labelImg, open {out / IMAGES}, and save into {out / LABELS}. Then",
        "voc": f"Open {folder} in labelImg. Then",
        "labelme": f"Open {folder} in LabelMe or X-AnyLabeling. Then",
    }
    say(f"{where[form]}, train:")
    say("  " + command("gipl", "train", f"dataset={form}", f"dataset.root={out}"), "bold")
