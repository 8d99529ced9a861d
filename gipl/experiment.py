"""The method, from the given boxes to the models that are scored.

Each call returns the spec of a stage and trains nothing, so a whole sweep can be checked and its shared stages found
first. `gipl.execution` then trains the stages that do not exist yet.
"""

from dataclasses import dataclass

from gipl.config.schema import Config
from gipl.method.fine_tune import fine_tune, lora
from gipl.method.generate import generate
from gipl.method.judge import Judgement, judge
from gipl.method.pseudo_label import pseudo_label, round_without_labelling
from gipl.method.recipes import Recipes
from gipl.method.refine import Refinement, refine
from gipl.method.stage import Inputs, Stage
from gipl.method.warm_up import warm_up

UNREFINED = "unrefined"


@dataclass(frozen=True)
class Experiment:
    """The stages whose models a run scores. None stands for the pretrained model."""

    final: Stage | None
    baselines: dict[str, Stage | None]
    refinement: Refinement | None = None  # the second stage, which only the final model gets
    judgement: Judgement | None = None  # of which images are complete; it comes before all else


def experiment(config: Config, inputs: Inputs) -> Experiment:
    if not config.trains:
        return Experiment(final=None, baselines={})
    recipes, setup = Recipes(config, inputs.unlabelled_classes), inputs.setup
    if config.has_lora and not config.lora_comes_last:
        setup = recipes.with_adapters(setup)  # direct LoRA: every stage trains adapters

    judgement = None
    if inputs.is_undecided:
        first = warm_up(setup, recipes, inputs.labelled_images, config.warmup)
        judgement = judge(first, inputs, config)
        setup = setup.model_copy(update={"judged_by": judgement.key})

    def plain_fine_tune() -> Stage:
        return fine_tune(setup, recipes, inputs, config.select, config.warmup if config.train.equal_steps else None)

    stage: Stage
    if config.has_rounds and inputs.is_all_complete and not config.generates:
        stage = round_without_labelling(setup, recipes, inputs, config.threshold.labeller)
    else:
        stage = warm_up(setup, recipes, inputs.labelled_images, config.warmup) if config.warms_up else plain_fine_tune()
        if config.generates:
            stage = generate(stage, recipes, inputs, config.generative, config.generator, config.threshold)
        if config.has_rounds:
            stage = pseudo_label(stage, recipes, inputs, config.threshold.labeller, config.branch.rounds)
    if config.lora_comes_last:
        stage = lora(stage, recipes, inputs.labelled_images)
    refinement = refine(stage, inputs, config.refine, config.threshold) if config.refines else None

    # The run is scored beside the baselines that were asked for, the start of its LoRA, and its detector alone.
    baselines = {name: plain_fine_tune() if name == "finetune" else None for name in config.baselines}
    baselines |= {"start": stage.parent} if config.lora_comes_last else {}
    return Experiment(stage, baselines | ({UNREFINED: stage} if refinement else {}), refinement, judgement)
