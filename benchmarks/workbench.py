"""A detector and a training step as a run would have them, without the run around them."""

from collections.abc import Callable, Sequence
from pathlib import Path

import PIL.Image
import torch

from gipl.config.compose import compose
from gipl.data.task import Tasks
from gipl.hub.int8 import in_int8
from gipl.hub.weights import fetch
from gipl.inference.adapters import add_adapters
from gipl.inference.model_files import load_runner
from gipl.inference.runner import Runner
from gipl.nn.tensors import Example
from gipl.planning.plan import Plan, plan_run
from gipl.training.module import DetectorModule

BOXES = torch.tensor([[0.1, 0.1, 0.3, 0.4], [0.5, 0.5, 0.7, 0.9], [0.6, 0.1, 0.7, 0.2]])


def planned(scratch: Path, *overrides: str) -> Plan:
    [(_, config)] = compose([f"output_dir={scratch / 'outputs'}", *overrides]).runs
    return plan_run(config, Tasks())


def runner_of(plan: Plan) -> Runner:
    base = fetch(*plan.weights)
    return load_runner(plan.setup.model, base, plan.setup.compute, int8=in_int8(plan.setup.compute.precision, [base]))


def noise(width: int = 1067, height: int = 800) -> PIL.Image.Image:
    """A new image every time, so that no cache has seen it."""
    return PIL.Image.fromarray(torch.randint(256, (height, width, 3), dtype=torch.uint8).numpy())


def trainer_of(plan: Plan) -> Callable[[Sequence[PIL.Image.Image]], None]:
    """A function that takes one step of the plan's last stage on these pictures, each with `BOXES`."""
    assert plan.final is not None
    runner = runner_of(plan)
    if adapters := plan.final.setup.adapters:
        add_adapters(runner.detector, adapters)
    if plan.resources.checkpointing:
        runner.detector.enable_checkpointing()
    module = DetectorModule(runner, plan.final.recipe)
    optimizer, labels = module.configure_optimizers()["optimizer"], torch.zeros(len(BOXES), dtype=torch.long)

    def step(pictures: Sequence[PIL.Image.Image]) -> None:
        batch = [Example(runner.resize(picture), BOXES, labels, BOXES[:0]) for picture in pictures]
        torch.stack(list(runner.losses(batch).values())).sum().backward()
        module.on_before_optimizer_step(optimizer)
        optimizer.step()
        optimizer.zero_grad()

    return step
