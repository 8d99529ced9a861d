"""The Lightning callback that turns the epochs of one `fit` into pseudo-label rounds."""

from collections.abc import Callable
from pathlib import Path

from pytorch_lightning import Callback, LightningModule, Trainer

from gipl.data.records import Images
from gipl.pseudo.labellers import FixedThreshold, SelfCalibrating
from gipl.runs.labels import save_labels
from gipl.runs.specs import Rounds
from gipl.terminal import counted, say
from gipl.training.datamodule import SupportData


class Relabel(Callback):
    """Before each round, relabels the support images and starts the optimiser and its schedule afresh."""

    def __init__(self, data: SupportData, rounds: Rounds, folder: Path) -> None:
        self.data, self.rounds, self.folder = data, rounds, folder
        self.label: Callable[[str], Images] = (
            SelfCalibrating(data.images, data.viewer, data.views, rounds.nms)
            if rounds.score is None
            else FixedThreshold(data.images, data.viewer, rounds.score, rounds.nms)
        )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._relabel(1)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        finished = trainer.current_epoch + 1
        if finished < self.rounds.count:
            self._relabel(finished + 1)
            trainer.strategy.setup_optimizers(trainer)  # or the rate stays at 0, where the last round's decay left it

    def _relabel(self, number: int) -> None:
        self.data.images = self.label(f"Labelling for round {number}")
        save_labels(self.folder, number, self.data.images)
        found = sum(box.source == "pseudo" for image in self.data.images for box in image.objects)
        say(f"Round {number} of {self.rounds.count} trains on the given boxes and {counted(found, 'pseudo box')}.")
