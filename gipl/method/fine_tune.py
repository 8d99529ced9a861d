"""The plain fine-tune on the given boxes, and LoRA, which is a fine-tune of adapters."""

from typing import TYPE_CHECKING, ClassVar

from gipl.config.method import WarmupConfig
from gipl.config.schema import SelectConfig
from gipl.method.recipes import Recipes
from gipl.method.stage import Inputs, Setup, Stage, StageImages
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


def fine_tune(
    setup: Setup, recipes: Recipes, inputs: Inputs, select: SelectConfig, as_long_as: WarmupConfig | None
) -> FineTune:
    """With `as_long_as`, it takes as many steps as that warm-up and one round, as a control for the default method."""
    images, selection = inputs.labelled_images, None
    recipe = recipes.full(setup, images)
    if as_long_as:
        steps = warm_up(setup, recipes, images, as_long_as).steps + recipes.one_round(setup, images).steps
        recipe = recipe.model_copy(update={"steps": steps})
    if select.split and (checkpoints := select.checkpoints) and inputs.selection:
        selection = Selection(
            checkpoints=checkpoints, images=inputs.selection, nms=inputs.nms, max_detections=inputs.max_detections
        )
    return (Lora if setup.adapters else FineTune)(parent=None, setup=setup, recipe=recipe, selection=selection)


def lora(parent: Stage, recipes: Recipes, images: int) -> Lora:
    """Adapters on the parent's weights, trained on its last labels."""
    setup = recipes.with_adapters(parent.setup)
    return Lora(parent=parent, setup=setup, recipe=recipes.full(setup, images))
