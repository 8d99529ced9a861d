"""The plain fine-tune on the given boxes, and LoRA, which is a fine-tune of adapters."""

from typing import TYPE_CHECKING, ClassVar

from gipl.config.schema import Config
from gipl.method.recipes import first_stage, recipe_for, round_recipe, with_adapters
from gipl.method.stage import Inputs, Stage, StageImages
from gipl.method.warm_up import warm_up
from gipl.training.recipe import Selection

if TYPE_CHECKING:
    from pytorch_lightning import Callback

    from gipl.training.datamodule import SupportData


class FineTune(Stage):
    name: ClassVar = "finetune"
    title: ClassVar = "Fine-tuning"

    selection: Selection | None = None  # with one, the stage ends with its best checkpoint and not its last

    def set_up(self, data: "SupportData", images: StageImages) -> "list[Callback]":
        from gipl.training.keep_best import KeepBest

        return [KeepBest(data, self.selection, images.selection)] if self.selection else []


class Lora(FineTune):
    name: ClassVar = "lora"
    title: ClassVar = "Training LoRA"


def fine_tune(config: Config, inputs: Inputs) -> FineTune:
    setup, recipe = first_stage(config, inputs)
    if config.train.equal_steps:  # as many as the default method's warm-up and round take on one box per image
        warmup = warm_up(setup, recipe, config.warmup, inputs.labelled_images).recipe
        one_round = round_recipe(config, inputs.labelled_images, bool(setup.adapters))
        recipe = recipe.model_copy(update={"steps": warmup.steps + one_round.steps})
    selection = None
    if config.select.split and (checkpoints := config.select.checkpoints) and inputs.selection:
        selection = Selection(
            checkpoints=checkpoints,
            images=inputs.selection,
            nms=config.detector.nms,
            max_detections=inputs.max_detections,
        )
    return (Lora if setup.adapters else FineTune)(parent=None, setup=setup, recipe=recipe, selection=selection)


def lora(parent: Stage, config: Config, inputs: Inputs) -> Lora:
    """Adapters on the parent's weights, trained on its last labels."""
    setup = with_adapters(parent.setup, config.lora, config.detector)
    return Lora(parent=parent, setup=setup, recipe=recipe_for(config, inputs.labelled_images, lora=True))
