"""The pseudo-label rounds. Before each, the detector labels the support images and the pool."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from gipl.config.method import ThresholdConfig
from gipl.config.plugins import is_ours
from gipl.method.recipes import Recipes
from gipl.method.stage import Inputs, Setup, Stage, StageImages
from gipl.store.labels import load_labels

if TYPE_CHECKING:
    from pytorch_lightning import Callback

    from gipl.training.datamodule import SupportData


class PseudoLabel(Stage):
    name: ClassVar = "rounds"
    title: ClassVar = "Training round"
    epoch_name: ClassVar = "round"

    rounds: int
    labeller: ThresholdConfig
    pool: str | None  # a digest of the unlabelled images

    @property
    def epochs(self) -> int:
        return self.rounds

    def set_up(self, data: "SupportData", images: StageImages) -> "list[Callback]":
        from gipl.pseudo.base import Labeller
        from gipl.pseudo.callback import Relabel

        data.images = (*images.support, *images.pool)  # every round starts again from the given boxes
        return [Relabel(data, self.labeller.build(Labeller), self.rounds, len(images.support))]

    def hand_on(self, data: "SupportData", images: StageImages, folder: Path) -> None:
        data.images = load_labels(folder, self.rounds, (*images.support, *images.pool))

    def for_key(self) -> dict[str, Any]:
        """In the stored form, one entry holds this kind's fields, and a score is what tells Algorithm 1."""
        key = super().for_key()
        labeller = {**key.pop("labeller"), "score": self.labeller.score, "nms": self.labeller.nms}
        if self.labeller.is_algorithm_1:
            del labeller["_target_"]
        rounds = {"count": self.rounds, "pool": key.pop("pool")}
        return {**key, "rounds": {**labeller, **rounds} if is_ours(self.labeller.target) else [labeller, rounds]}


def pseudo_label(
    parent: Stage, recipes: Recipes, inputs: Inputs, labeller: ThresholdConfig, rounds: int | Literal["auto"]
) -> PseudoLabel:
    images = inputs.labelled_images + inputs.pool_images
    # The default method's single round needs all the steps of a fine-tune if the labels are fuller than one box each.
    is_full = rounds == "auto" and not labeller.is_algorithm_1 and (inputs.has_complete or not inputs.one_box_each)
    recipe = (recipes.full if is_full else recipes.one_round)(parent.setup, images)
    if rounds == "auto":
        rounds = 3 if labeller.is_algorithm_1 else 1
    return PseudoLabel(
        parent=parent, setup=parent.setup, recipe=recipe, rounds=rounds, labeller=labeller, pool=inputs.pool
    )


def round_without_labelling(setup: Setup, recipes: Recipes, inputs: Inputs, labeller: ThresholdConfig) -> PseudoLabel:
    """Where every image is complete, there is nothing to find, and so nothing to warm up for."""
    recipe = recipes.full(setup, inputs.labelled_images)
    return PseudoLabel(parent=None, setup=setup, recipe=recipe, rounds=1, labeller=labeller, pool=None)
