"""The generative stage: training on the support images and generated ones, which are labelled before each pass."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from gipl.config.fields import Frozen
from gipl.config.method import Calibration, GenerativeConfig, GeneratorConfig, Screening
from gipl.method.recipes import Recipes
from gipl.method.stage import Inputs, Stage, StageImages
from gipl.store.labels import load_labels, load_reviewed, save_reviewed, with_reasons

if TYPE_CHECKING:
    from pytorch_lightning import Callback

    from gipl.training.datamodule import SupportData


class Generation(Frozen):
    images: str  # a digest of the requests, and of what the user has changed in their images
    share: float  # of the images in the batches
    passes: int
    calibration: Calibration = Calibration()
    screening: Screening = Screening()


class Generative(Stage):
    name: ClassVar = "generative"
    title: ClassVar = "Training pass"
    epoch_name: ClassVar = "pass"

    generation: Generation

    @property
    def epochs(self) -> int:
        return self.generation.passes

    def set_up(self, data: "SupportData", images: StageImages) -> "list[Callback]":
        from gipl.generate.review import Review

        generation = self.generation
        data.share = generation.share
        return [Review(data, images.generated, generation.passes, generation.calibration, generation.screening)]

    def save(self, data: "SupportData", folder: Path) -> None:
        save_reviewed(folder, with_reasons(data.generated, data.state.rejections))

    def hand_on(self, data: "SupportData", images: StageImages, folder: Path) -> None:
        data.images = load_labels(folder, self.epochs, images.support)
        data.generated, data.share = tuple(one.image for one in load_reviewed(folder)), self.generation.share


def generate(
    parent: Stage,
    recipes: Recipes,
    inputs: Inputs,
    settings: GenerativeConfig,
    generator: GeneratorConfig,
    labeller: Calibration,
) -> Generative:
    recipe = recipes.one_round(parent.setup, inputs.labelled_images)
    learning_rates = {group: settings.lr_scale * rate for group, rate in recipe.learning_rates.items()}
    generation = Generation(
        images=inputs.generated,
        share=generator.share,
        passes=1 if generator.kind == "compose" else settings.passes,  # a second pass finds more objects
        calibration=labeller.subset(Calibration),
        screening=settings.subset(Screening),
    )
    recipe = recipe.model_copy(update={"learning_rates": learning_rates, "ignore_top": settings.ignore_top})
    return Generative(parent=parent, setup=parent.setup, recipe=recipe, generation=generation)
