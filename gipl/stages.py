"""Running one stage, or finding that an earlier run has."""

import gc
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from gipl.data.records import Images
from gipl.detectors.views import Viewer
from gipl.files import read_json, remove_drafts, whole, write_json
from gipl.generate.review import Review
from gipl.pseudo.callback import Relabel
from gipl.runs.checksums import damaged_files, write_checksums
from gipl.runs.curves import CURVE, Point, Watcher
from gipl.runs.labels import Reviewed, load_labels, load_reviewed, save_labels, save_reviewed
from gipl.runs.locks import claim
from gipl.runs.specs import Cache, Stage
from gipl.runs.weights import Pretrained
from gipl.terminal import say
from gipl.training.datamodule import SupportData
from gipl.training.fit import fit
from gipl.training.keep_best import KeepBest
from gipl.training.lora import add_adapters
from gipl.training.model_files import load_detector, save_detector
from gipl.training.resume import Resume
from gipl.training.state import StageState, read_checkpoint, write_checkpoint
from gipl.training.team import Rank, Team

TITLES = {
    "finetune": "Fine-tuning",
    "warmup": "Warming up",
    "lora": "Training LoRA",
    "generative": "Training pass",
    "rounds": "Training round",
}


@dataclass(frozen=True)
class Workplace:
    """What the stages of a run need besides their arguments. None of it changes their results."""

    base: Pretrained
    support: Images  # their tiles, where images are tiled
    pool: Images
    selection: Images
    generated: Images
    store: Path
    cache: Cache
    save_every: float
    checkpointing: bool
    patience: float  # for another process that is computing the same thing


def ignore(points: Sequence[Point]) -> None:
    """The watcher of a stage whose curve nobody follows."""


def complete(stage: Stage, place: Workplace, team: Team, watch: Watcher) -> dict[str, Any]:
    """Make sure that the stage's folder exists, and return its entry for the result."""
    folder, checkpoint = stage.folder_in(place.store), stage.checkpoint_in(place.store)
    start, resumed_at = time.monotonic(), 0
    if reused := stage.is_done(place.store):
        _reuse(stage, folder, watch)
    else:
        with claim(folder, place.patience):
            if folder.is_dir() and (damaged := damaged_files(folder)):
                say(f"{damaged[0]} is missing or damaged, so the {stage.name} stage is trained again.", "yellow")
                shutil.rmtree(folder)
            if reused := folder.is_dir():
                _reuse(stage, folder, watch)
            else:
                state = read_checkpoint(checkpoint)
                if resumed_at := state.step:
                    say(f"Resuming the {stage.name} stage after step {resumed_at} of {stage.steps}.")
                    watch(state.curve)
                team.run(_train, stage, place, state, watch=watch)
                gc.collect()  # the model and its trainer refer to each other, and would keep their memory
    checkpoint.unlink(missing_ok=True)
    remove_drafts(checkpoint, folder)
    timing = {"reused": reused, "resumed_at": resumed_at, "seconds": round(time.monotonic() - start, 2)}
    return {"name": stage.name, "key": stage.key, **timing, **read_json(folder / "stage.json")}


def _reuse(stage: Stage, folder: Path, watch: Watcher) -> None:
    say(f"Reusing the {stage.name} stage in {folder}", "dim")
    watch(read_json(folder / CURVE))


def _train(rank: Rank, stage: Stage, place: Workplace, state: StageState, watch: Watcher = ignore) -> None:
    # Every stage reseeds and starts from files, so it makes no difference whether its parent ran just now.
    torch.manual_seed(stage.seed)
    support, parent = place.support, stage.parent.folder_in(place.store) if stage.parent else None
    detector = load_detector(stage.model, place.base, stage.compute, parent, place.cache)
    if stage.adapters and not detector.adapters:
        add_adapters(detector, stage.adapters)
    if place.checkpointing:
        detector.save_memory()

    if any(link.rounds for link in stage.chain):
        support = (*support, *place.pool)
    if parent and stage.parent and stage.parent.labellings and not stage.labellings:
        support = load_labels(parent, stage.parent.labellings, support)
    data = SupportData(support, Viewer(detector), stage.recipe, stage.seed, state, rank)
    for link in stage.chain:  # the stages after the generative one go on with its images
        if link.generation:
            data.share = link.generation.share
            data.generated = (
                () if link is stage else tuple(one.image for one in load_reviewed(link.folder_in(place.store)))
            )

    title = TITLES[stage.name]
    resume = Resume(data, partial(write_checkpoint, stage.checkpoint_in(place.store), state), place.save_every)
    titles = [f"{title} {number}" for number in range(1, stage.labellings + 1)] or [title]
    review = Review(data, stage.generation, place.generated) if stage.generation else None
    relabel = Relabel(data, stage.rounds, len(place.support)) if stage.rounds else None
    keep_best = KeepBest(data, stage.selection, place.selection, resume) if stage.selection else None
    fit(detector, data, titles, watch, resume, *filter(None, [review, relabel, keep_best]))
    if rank.index == 0:
        _save(data, stage.folder_in(place.store), parent, review.reviewed() if review else None)


def _save(data: SupportData, folder: Path, parent: Path | None, reviewed: list[Reviewed] | None) -> None:
    detector, state = data.viewer.detector, data.state
    trained = [(group, parameter.numel()) for _, group, parameter in detector.weights() if parameter.requires_grad]
    counts = {
        "steps": state.step,
        "kept_step": state.best_step,
        "checkpoints": [{"step": step, "AP50": score} for step, score in state.judged.items()],
        "trainable_weights": sum(size for _, size in trained),
        "adapter_weights": sum(size for group, size in trained if group == "adapters"),
    }
    with whole(folder) as draft:
        save_detector(detector, draft, parent)
        for number, labels in enumerate(state.labels, start=1):
            save_labels(draft, number, labels[: len(data.images)])
        if reviewed is not None:
            save_reviewed(draft, reviewed)
        write_json(draft / CURVE, state.curve)
        write_json(draft / "stage.json", counts)
        write_checksums(draft, filter(Path.is_file, draft.rglob("*")))
