"""The Lightning callbacks that turn the epochs of one `fit` into rounds, each with new labels."""

from abc import ABC, abstractmethod

from pytorch_lightning import Callback, LightningModule, Trainer

from gipl.data.records import checked_boxes
from gipl.errors import UserError
from gipl.pseudo.base import Labeller, Round
from gipl.store.labels import Labels, relabelled
from gipl.terminal import counted, say
from gipl.training.datamodule import SupportData


class BeforeEachEpoch(Callback, ABC):
    """Labels the images, and starts the optimiser and its schedule afresh."""

    def __init__(self, data: SupportData, epochs: int) -> None:
        self.data, self.epochs = data, epochs

    @abstractmethod
    def label(self, number: int) -> Labels:
        """One process labels for all, since two devices may not agree on a box at the threshold."""

    @abstractmethod
    def use(self, labels: Labels, number: int) -> None:
        """Give the labels to the data module."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.data.state.step < self.epochs * self.data.recipe.steps:
            self._begin(trainer)
            trainer.strategy.setup_optimizers(trainer)  # or the rate stays at 0, where the last round's decay left it

    def _begin(self, trainer: Trainer) -> None:
        state = self.data.state
        number = min(self.epochs, state.step // self.data.recipe.steps + 1)
        if len(state.labels) < number:  # a round that is resumed has its labels
            state.labels.append(trainer.strategy.broadcast(self.label(number) if trainer.is_global_zero else []))
        self.use(state.labels[-1], number)


class Relabel(BeforeEachEpoch):
    """The pseudo-label rounds. The first `support_images` of the data are the support set, and the others the pool."""

    def __init__(self, data: SupportData, labeller: Labeller, rounds: int, support_images: int) -> None:
        super().__init__(data, rounds)
        self.given, self.labeller, self.support_images = data.images, labeller, support_images

    def label(self, number: int) -> Labels:
        if all(image.complete for image in self.given):
            return [image.boxes for image in self.given]
        round_ = Round(number, self.support_images, f"Labelling for round {number}", self.data.state.memory)
        found = list(self.labeller.label(self.given, self.data.predictor, round_))
        name, classes = type(self.labeller).__name__, len(self.data.detector.spec.classes)
        if len(found) != len(self.given):
            raise UserError(f"{name} labelled {len(found)} of {len(self.given)} images. Return a list for each image.")
        return [
            (*image.boxes, *checked_boxes(() if image.complete else boxes, "pseudo", classes, name))
            for image, boxes in zip(self.given, found, strict=True)
        ]

    def use(self, labels: Labels, number: int) -> None:
        self.data.images = relabelled(self.given, labels)
        found = sum(box.source == "pseudo" for image in self.data.images for box in image.objects)
        say(f"Round {number} of {self.epochs} trains on the given boxes and {counted(found, 'pseudo box')}.")
