"""Training one stage, unless an earlier run has."""

import gc
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.loggers import Logger

from gipl.checksums import damaged_files, write_checksums
from gipl.files import atomic_write, read_json, remove_drafts, write_json
from gipl.hub.int8 import in_int8
from gipl.hub.weights import Pretrained
from gipl.inference.adapters import add_adapters
from gipl.inference.model_files import load_runner, save_detector
from gipl.inference.runner import Runner
from gipl.inference.views import Predictor
from gipl.method.stage import Setup, Stage, StageImages, Stored
from gipl.planning.plan import Resources
from gipl.store.curves import CURVE, Watcher, unwatched
from gipl.store.labels import save_labels
from gipl.store.locks import lock_for
from gipl.terminal import say, waiting
from gipl.training.datamodule import SupportData
from gipl.training.fit import fit
from gipl.training.loader import worker_count
from gipl.training.process_group import ProcessGroup, Rank
from gipl.training.resume import Resume
from gipl.training.state import StageState, read_checkpoint, write_checkpoint


@dataclass(frozen=True)
class StageContext:
    """What the stages of a run need besides their specs."""

    base: Pretrained
    images: StageImages
    store: Path
    resources: Resources
    logs: Path  # the default folder of the user's Lightning loggers
    lock_timeout: float
    refine_weights: tuple[Pretrained, ...] = ()
    start: Path | None = None  # the model that `init_from` names

    @waiting("Loading the detector")
    def load(self, setup: Setup, stage: Stage | None) -> Runner:
        """The model that this stage ended with or, for None, the one that the run starts from."""
        saved = stage.folder_in(self.store) if stage else None
        cache = self.store / "features", self.resources.cache_gb
        return load_runner(setup.model, self.base, setup.compute, saved, *cache, self.start, self.int8(setup))

    def int8(self, setup: Setup) -> tuple[str, ...]:
        return in_int8(setup.compute.precision, (self.base, *self.refine_weights))


@contextmanager
def making(stage: Stored, context: StageContext) -> Iterator[bool]:
    """Whether the stage's folder is still to be made. If it is, no other process is making it."""
    if stage.is_done(context.store):
        yield False
        return
    with lock_for(folder := stage.folder_in(context.store), context.lock_timeout):
        if folder.is_dir() and (damaged := damaged_files(folder)):
            say(f"{damaged[0]} is missing or damaged, so the {stage.name} stage is trained again.", "yellow")
            shutil.rmtree(folder)
        yield not folder.is_dir()


def complete(stage: Stage, context: StageContext, processes: ProcessGroup, watch: Watcher) -> dict[str, Any]:
    """Make sure that the stage's folder exists, and return its entry for the result."""
    folder, checkpoint = stage.folder_in(context.store), stage.checkpoint_in(context.store)
    start, resumed_at = time.monotonic(), 0
    with making(stage, context) as is_missing:
        if is_missing:
            state = read_checkpoint(checkpoint)
            if resumed_at := state.step:
                say(f"Resuming the {stage.name} stage after step {resumed_at} of {stage.steps}.")
                watch(state.curve)
            processes.run(_train, stage, context, state, watch=watch)
            gc.collect()  # the model and its trainer refer to each other, and would keep their memory
        else:
            say(f"Reusing the {stage.name} stage in {folder}", "dim")
            watch(read_json(folder / CURVE))
    checkpoint.unlink(missing_ok=True)
    remove_drafts(checkpoint, folder)
    timing = {"reused": not is_missing, "resumed_at": resumed_at, "seconds": round(time.monotonic() - start, 2)}
    return {"name": stage.name, "key": stage.key, **timing, **read_json(folder / "stage.json")}


def _train(rank: Rank, stage: Stage, context: StageContext, state: StageState, watch: Watcher = unwatched) -> None:
    # Every stage reseeds and starts from files, so it makes no difference whether its parent ran just now.
    setup, images, resources = stage.setup, context.images, context.resources
    torch.manual_seed(setup.seed)
    runner = context.load(setup, stage.parent)
    if setup.adapters and not runner.detector.adapters:
        add_adapters(runner.detector, setup.adapters)
    if resources.checkpointing:
        runner.detector.enable_checkpointing()

    predictor, workers = Predictor(runner, stage.recipe.flips), worker_count(resources.workers, runner.hardware.device)
    data = SupportData(images.support, predictor, stage.recipe, setup.seed, state, rank, resources.accumulate, workers)
    for ancestor in stage.chain[:-1]:
        ancestor.hand_on(data, images, ancestor.folder_in(context.store))
    resume = Resume(data, partial(write_checkpoint, stage.checkpoint_in(context.store), state), resources.save_every)
    titles = [f"{stage.title} {number}" if stage.epoch_name else stage.title for number in range(1, stage.epochs + 1)]
    loggers = [component.build(Logger, save_dir=context.logs, name=stage.name) for component in resources.loggers]
    fit(data, titles, watch, [resume, *stage.set_up(data, images)], loggers)
    if rank.index == 0:
        _save(stage, data, context.store)


def _save(stage: Stage, data: SupportData, store: Path) -> None:
    detector, state = data.detector, data.state
    trained = [(group, parameter.numel()) for _, group, parameter in detector.weights() if parameter.requires_grad]
    counts = {
        "steps": state.step,
        "kept_step": state.best_step,
        "checkpoints": [{"step": step, "AP50": score} for step, score in state.step_scores.items()],
        "trainable_weights": sum(size for _, size in trained),
        "adapter_weights": sum(size for group, size in trained if group == "adapters"),
    }
    with atomic_write(stage.folder_in(store)) as draft:
        save_detector(detector, draft, stage.parent.folder_in(store) if stage.parent else None)
        for number, labels in enumerate(state.labels, start=1):
            save_labels(draft, number, labels[: len(data.images)])
        stage.save(data, draft)
        write_json(draft / CURVE, state.curve)
        write_json(draft / "stage.json", counts)
        write_checksums(draft, filter(Path.is_file, draft.rglob("*")))
