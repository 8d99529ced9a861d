"""The method, from the given boxes to the models that are scored.

Each call returns the spec of a stage and trains nothing, so a whole sweep can be checked and its shared stages found
first. `gipl.execution` then trains the stages that do not exist yet.
"""

from dataclasses import dataclass

from gipl.config.schema import Config
from gipl.method.fine_tune import fine_tune, lora
from gipl.method.generate import generate
from gipl.method.pseudo_label import pseudo_label
from gipl.method.recipes import first_stage
from gipl.method.stage import Inputs, Stage
from gipl.method.warm_up import warm_up


@dataclass(frozen=True)
class Experiment:
    """The stages whose models a run scores. None stands for the pretrained model."""

    final: Stage | None
    baselines: dict[str, Stage | None]


def experiment(config: Config, inputs: Inputs) -> Experiment:
    if not config.trains:
        return score(config, inputs, None)

    if config.warms_up:
        stage: Stage = warm_up(*first_stage(config, inputs), config.warmup, inputs.labelled_images)
    else:
        stage = fine_tune(config, inputs)
    if config.generates:
        stage = generate(stage, config, inputs)
    if config.has_rounds:
        stage = pseudo_label(stage, config, inputs)
    if config.lora_comes_last:
        stage = lora(stage, config, inputs)
    return score(config, inputs, stage)


def score(config: Config, inputs: Inputs, final: Stage | None) -> Experiment:
    """Score the last stage's model, the baselines that were asked for, and the model that LoRA starts from."""
    baselines: dict[str, Stage | None] = {
        name: fine_tune(config, inputs) if name == "finetune" else None for name in config.baselines
    }
    if final and config.lora_comes_last:
        baselines["start"] = final.parent
    return Experiment(final, baselines)
