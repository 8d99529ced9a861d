"""Running one stage, or finding that an earlier run has."""

import gc
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from gipl.data.records import Box, Images
from gipl.detectors.views import Viewer
from gipl.files import read_json, whole, write_json
from gipl.pseudo.callback import Relabel
from gipl.runs.labels import load_labels
from gipl.runs.specs import Stage
from gipl.runs.weights import Pretrained
from gipl.terminal import say
from gipl.training.datamodule import SupportData
from gipl.training.fit import fit
from gipl.training.lora import add_adapters
from gipl.training.model_files import load_detector, save_detector

TITLES = {"finetune": "Fine-tuning", "warmup": "Warming up", "lora": "Training LoRA", "rounds": "Training round"}


def complete(stage: Stage, base: Pretrained, support: Images, store: Path) -> dict[str, Any]:
    """Make sure that the stage's folder exists in `store`, and return its entry for the result."""
    start, folder = time.monotonic(), stage.folder_in(store)
    reused = folder.is_dir()
    if reused:
        say(f"Reusing the {stage.name} stage in {folder}", "dim")
    else:
        with whole(folder) as draft:
            draft.mkdir()
            _train(stage, base, support, stage.parent.folder_in(store) if stage.parent else None, draft)
        gc.collect()  # the model and its trainer refer to each other, and would hold their memory into the next stage
    timing = {"reused": reused, "seconds": round(time.monotonic() - start, 2)}
    return {"name": stage.name, "key": stage.key, **timing, **read_json(folder / "stage.json")}


def _train(stage: Stage, base: Pretrained, support: Images, parent: Path | None, folder: Path) -> None:
    # Every stage reseeds and starts from files, so it makes no difference whether its parent ran just now.
    torch.manual_seed(stage.seed)
    detector = load_detector(stage.model, base, stage.compute, parent)
    if stage.adapters and not detector.adapters:
        add_adapters(detector, stage.adapters)

    if parent and stage.parent and stage.parent.rounds:
        support = load_labels(parent, stage.parent.rounds.count, support)
    if stage.name == "warmup":  # it learns what the given objects are, and nothing about the rest of their images
        support = tuple(replace(i, boxes=(*i.boxes, Box((0, 0, i.width, i.height), 0, ignore=True))) for i in support)
    data = SupportData(support, Viewer(detector), stage.recipe, stage.seed)

    title = TITLES[stage.name]
    if stage.rounds:
        titles = [f"{title} {number}" for number in range(1, stage.rounds.count + 1)]
        fit(detector, data, titles, folder, Relabel(data, stage.rounds, folder))
    else:
        fit(detector, data, [title], folder)

    save_detector(detector, folder)
    trained = [(group, parameter.numel()) for _, group, parameter in detector.weights() if parameter.requires_grad]
    counts = {
        "steps": detector.global_step,
        "trainable_weights": sum(size for _, size in trained),
        "adapter_weights": sum(size for group, size in trained if group == "adapters"),
    }
    write_json(folder / "stage.json", counts)
