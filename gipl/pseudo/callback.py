"""The Lightning callback that turns the epochs of one `fit` into pseudo-label rounds."""

from collections.abc import Callable

from pytorch_lightning import Callback, LightningModule, Trainer

from gipl.data.records import Images
from gipl.pseudo.labellers import FixedThreshold, SelfCalibrating
from gipl.runs.labels import relabelled
from gipl.runs.specs import Rounds
from gipl.terminal import counted, say
from gipl.training.datamodule import SupportData


class Relabel(Callback):
    """Before each round, relabels the support images and starts the optimiser and its schedule afresh."""

    def __init__(self, data: SupportData, rounds: Rounds, supported: int) -> None:
        """The first `supported` images are the support set, and the others the pool."""
        self.data, self.rounds = data, rounds
        self.label: Callable[[str], Images] = (
            SelfCalibrating(data.images, supported, data.viewer, data.views, rounds.nms, data.state.anchors)
            if rounds.score is None
            else FixedThreshold(data.images, data.viewer, rounds.score, rounds.nms)
        )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin_round(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._begin_round(trainer):
            trainer.strategy.setup_optimizers(trainer)  # or the rate stays at 0, where the last round's decay left it

    def _begin_round(self, trainer: Trainer) -> bool:
        state = self.data.state
        number = state.step // self.data.recipe.steps + 1
        if number > self.rounds.count:
            return False
        if len(state.labels) < number:  # a round that is resumed has its labels
            # One process labels for all, since two devices may not agree on a box at the threshold.
            images = self.label(f"Labelling for round {number}") if trainer.is_global_zero else ()
            state.labels.append(trainer.strategy.broadcast([image.boxes for image in images]))
        self.data.images = relabelled(self.data.images, state.labels[-1])
        found = sum(box.source == "pseudo" for image in self.data.images for box in image.objects)
        say(f"Round {number} of {self.rounds.count} trains on the given boxes and {counted(found, 'pseudo box')}.")
        return True
