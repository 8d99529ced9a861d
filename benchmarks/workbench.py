"""A detector and a training step as a run would have them, without the run around them."""

from collections.abc import Callable, Sequence
from pathlib import Path

import PIL.Image
import torch
from hydra import compose, initialize_config_dir

from gipl.config.home import HOME
from gipl.config.validate import validate
from gipl.data.task import Tasks
from gipl.detectors.base import Detector
from gipl.detectors.tensors import Example
from gipl.detectors.views import resized
from gipl.runs.plan import Plan, plan_run
from gipl.runs.weights import fetch
from gipl.training.lora import add_adapters
from gipl.training.model_files import load_detector

BOXES = torch.tensor([[0.1, 0.1, 0.3, 0.4], [0.5, 0.5, 0.7, 0.9], [0.6, 0.1, 0.7, 0.2]])


def planned(scratch: Path, *overrides: str) -> Plan:
    with initialize_config_dir(str(HOME / "conf"), version_base="1.3"):
        config = validate(compose("config", [f"output_dir={scratch / 'outputs'}", *overrides]))
    return plan_run(config, Tasks().load(config))


def detector_of(plan: Plan) -> Detector:
    base = fetch(plan.config.detector.weights, plan.config.detector.vocabulary)
    return load_detector(plan.model, base, plan.compute)


def noise(width: int = 1067, height: int = 800) -> PIL.Image.Image:
    """A new image every time, so that no cache has seen it."""
    return PIL.Image.fromarray(torch.randint(256, (height, width, 3), dtype=torch.uint8).numpy())


def trainer_of(plan: Plan) -> Callable[[Sequence[PIL.Image.Image]], None]:
    """A function that takes one step of the plan's last stage on these pictures, each with `BOXES`."""
    assert plan.final is not None
    detector = detector_of(plan)
    if plan.final.adapters:
        add_adapters(detector, plan.final.adapters)
    if plan.config.train.checkpointing:
        detector.save_memory()
    detector.prepare_to_train(plan.final.recipe)
    optimizer, labels = detector.configure_optimizers()["optimizer"], torch.zeros(len(BOXES), dtype=torch.long)

    def step(pictures: Sequence[PIL.Image.Image]) -> None:
        batch = [Example(resized(picture, detector), BOXES, labels, BOXES[:0]) for picture in pictures]
        torch.stack(list(detector.losses(batch).values())).sum().backward()
        detector.on_before_optimizer_step(optimizer)
        optimizer.step()
        optimizer.zero_grad()

    return step
