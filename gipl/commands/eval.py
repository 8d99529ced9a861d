"""`gipl eval`: a finished run's model, scored on any labelled dataset."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gipl.api.isolation import isolated
from gipl.api.model import load
from gipl.config.compose import compose
from gipl.config.schema import Config
from gipl.data.dataset import completeness_setting, dataset_name, dataset_root, read_dataset
from gipl.data.fingerprints import Fingerprints, reading_notes
from gipl.data.leaks import rest_apart, split_by_training
from gipl.data.pairing import pair_classes, renamed
from gipl.data.records import Dataset
from gipl.data.task import FOR_READING, crowd_cap_of
from gipl.errors import UserError, first_few, raise_faults
from gipl.evaluation.analysis import analyse
from gipl.evaluation.mistakes import KINDS
from gipl.evaluation.picture import save_worst
from gipl.evaluation.scores import capped, scores_of
from gipl.files import write_json
from gipl.hub.card import RESULT, read_run_card
from gipl.pages.eval_page import write_eval_page
from gipl.planning.unused_settings import ALWAYS_ACCEPTED
from gipl.store.result import read_result
from gipl.terminal import counted, say, show_table, waiting
from gipl.tracking.summary import show_scores

FIGURES, PAGE = "eval.json", "eval.html"
READ = {
    "dataset",
    "eval.split",
    "eval.max_detections",
    *(f"dataset.{key}" for key in (*FOR_READING, "version", "holdout_seed", "complete")),
}


@waiting("Evaluating")
def eval(
    run: Path,
    overrides: Sequence[str],
    out: Path,
    pairs: Sequence[str],
    weights: str | None,
    refine_weights: Sequence[str],
    allow: Sequence[str],
    config_dir: Path | None,
) -> None:
    card, output = read_run_card(run, allow)  # loading takes seconds, so every quick check comes first
    classes, min_score = card.model.classes, output.min_score
    with isolated([Path()]):
        config = _config(run, overrides, out, config_dir)
        dataset = read_dataset(config.dataset, dataset_root(config), None, complete=completeness_setting(config))
        raise_faults(dataset.faults)
        partners = pair_classes(dataset.classes, classes, pairs)
        split, fingerprints = _split(dataset, config.eval.split), Fingerprints()
        unseen, seen = (
            replace(dataset.splits[split], images=part) for part in split_by_training(dataset.splits[split].images, run)
        )
        left_out = []
        if seen.images:
            left_out.append(f"Left out, since the model was trained on them: {counted(len(seen.images), 'image')}.")
        if split == "train" and any(image.review == "untouched" for image in unseen.images):
            unseen = replace(unseen, images=tuple(image for image in unseen.images if image.review != "untouched"))
            left_out.append("Left out: the images whose boxes gipl wrote, and nobody has touched.")
        if split == "train" and unseen.images:
            unseen, near = rest_apart(unseen, seen, fingerprints)
            left_out += near
        truth = renamed(unseen.images, partners)
        if not any(image.objects for image in truth):
            raise UserError(
                f"The {split} images that the model has not trained on have no box of its classes. "
                "Choose other images, or pair the classes with --map DATASET_NAME=MODEL_NAME."
            )
        fingerprints.check(truth)
        notes = [*dataset.notes, *reading_notes(fingerprints.of(truth)), *_notes(dataset.classes, classes, partners)]
        notes += left_out
        for note in notes:
            say(note, "yellow")
        out.mkdir(parents=True, exist_ok=True)
        cap = crowd_cap_of(dataset) if config.eval.max_detections == "auto" else config.eval.max_detections
        model = load(run, weights=weights, refine_weights=refine_weights, allow=allow, config_dir=config_dir)
        model.hardware.announce()
        found = model.rank(truth, max(cap, crowd_cap_of(dataset) if config.is_dota else 0), "Predicting")

    found = renamed(found, {label: label for label in partners.values()})
    analysis, worst = analyse(truth, capped(found, cap), classes, cap, min_score)
    scored: dict[str, Any] = {
        "format_version": 1,
        "run": run.resolve().name,
        "metrics": scores_of(truth, found, classes, cap, min_score, config.is_dota),
        "min_score": min_score,
        "data": {
            "dataset": dataset_name(config.dataset, dataset.root),
            "scored_split": split,
            "scored_images": len(truth),
            "notes": notes,
        },
        "classes": {
            "model": classes,
            "pairs": {dataset.classes[source]: classes[target] for source, target in partners.items()},
            **_unpaired(dataset.classes, classes, partners),
        },
        "analysis": analysis,
    }
    write_json(out / FIGURES, scored, indent=2)
    with tempfile.TemporaryDirectory() as scratch:
        if worst:
            save_worst(Path(scratch) / "worst.jpeg", worst, min_score)
        write_eval_page(out / PAGE, scored, Path(scratch) / "worst.jpeg" if worst else None)
    show_scores(counted(len(truth), f"{split} image"), [], "all classes", scored["metrics"], min_score)
    rows = [[KINDS[kind], str(one["count"]), f"{one['AP50_cost']:.1f}"] for kind, one in analysis["errors"].items()]
    show_table("Mistakes", ["", "at the threshold", "cost in AP50"], rows)
    say(f"Page: {out / PAGE}\nFigures: {out / FIGURES}")


def _config(run: Path, overrides: Sequence[str], out: Path, config_dir: Path | None) -> Config:
    """Without settings, the dataset is the run's own."""
    if not overrides:
        try:
            return Config.model_validate(read_result(run)["config"])
        except (ValidationError, FileNotFoundError) as error:
            raise UserError(f"{run / RESULT} does not give the run's dataset. Add dataset=NAME.") from error
    sweep = compose(overrides, [config_dir] if config_dir else [])
    if unread := [word for key, word in sweep.typed.items() if key not in READ | ALWAYS_ACCEPTED]:
        raise UserError(f"{unread[0]} would have no effect, since gipl eval uses the run's model as it is. Remove it.")
    if "dataset" not in sweep.typed:
        raise UserError("Name the dataset too, as in dataset=coco dataset.root=DIR. With no settings, it is the run's.")
    return sweep.runs[0][1].model_copy(update={"output_dir": str(out)})


def _split(dataset: Dataset, wanted: str) -> str:
    """`auto` is the first of test, val and train that has labels."""
    names = {"auto": ("test", "val", "train"), "rest": ("train",), "support": ()}.get(wanted, (wanted,))
    for name in names:
        images = dataset.splits[name].images if name in dataset.splits else ()
        if any(box.source == "given" for image in images for box in image.objects):
            return name
    raise UserError(f"eval.split={wanted} has no labelled images to score in {dataset.root}. Choose other images.")


def _unpaired(in_dataset: Sequence[str], in_model: Sequence[str], partners: Mapping[int, int]) -> dict[str, list[str]]:
    return {
        "only_in_dataset": [name for label, name in enumerate(in_dataset) if label not in partners],
        "only_in_model": [name for label, name in enumerate(in_model) if label not in partners.values()],
    }


def _notes(in_dataset: Sequence[str], in_model: Sequence[str], partners: Mapping[int, int]) -> Iterator[str]:
    of_dataset, of_model = _unpaired(in_dataset, in_model, partners).values()
    if of_dataset:
        yield f"The model lacks these classes, so their objects count as background: {first_few(of_dataset, 30)}."
    if of_model:
        yield f"The dataset lacks these classes, so their boxes are not scored: {first_few(of_model, 30)}."
    if of_dataset and of_model:
        yield "To pair two of them, add --map DATASET_NAME=MODEL_NAME."
