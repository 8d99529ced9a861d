"""The Lightning callbacks that turn the epochs of one `fit` into rounds, each with new labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from pytorch_lightning import Callback, LightningModule, Trainer

from gipl.data.records import Images
from gipl.pseudo.labellers import FixedThreshold, SelfCalibrating
from gipl.runs.labels import Labels, relabelled
from gipl.runs.specs import Rounds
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
        """Hand the labels to the data module."""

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
    """The pseudo-label rounds."""

    def __init__(self, data: SupportData, rounds: Rounds, supported: int) -> None:
        """The first `supported` images are the support set, and the others the pool."""
        super().__init__(data, rounds.count)
        self.labeller: Callable[[str], Images] = (
            SelfCalibrating(data.images, supported, data.viewer, data.views, rounds.nms, data.state.anchors)
            if rounds.score is None
            else FixedThreshold(data.images, data.viewer, rounds.score, rounds.nms)
        )

    def label(self, number: int) -> Labels:
        return [image.boxes for image in self.labeller(f"Labelling for round {number}")]

    def use(self, labels: Labels, number: int) -> None:
        self.data.images = relabelled(self.data.images, labels)
        found = sum(box.source == "pseudo" for image in self.data.images for box in image.objects)
        say(f"Round {number} of {self.epochs} trains on the given boxes and {counted(found, 'pseudo box')}.")
