"""One `Trainer.fit`, with the settings that its rounds need."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException

from gipl.detectors.base import Detector
from gipl.terminal import progress
from gipl.training.datamodule import SupportData
from gipl.training.lora import AdapterCheck


class StepProgress(Callback):
    """One bar per epoch."""

    def __init__(self, titles: Sequence[str], steps: int) -> None:
        self.titles, self.steps = titles, steps
        self.bar = ExitStack()
        self.advance: Callable[[], None]

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.advance = self.bar.enter_context(progress(self.titles[trainer.current_epoch], self.steps))

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.advance()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.bar.__exit__(type(exception), exception, None)


def fit(detector: Detector, data: SupportData, titles: Sequence[str], folder: Path, *callbacks: Callback) -> None:
    """Train for one epoch per title, and log each step to `folder/metrics.csv`."""
    detector.prepare_to_train(data.recipe)
    trainer = Trainer(
        accelerator=detector.hardware.device,
        devices=1,
        plugins=[LightningEnvironment()],  # one process, whatever a scheduler's variables say
        max_epochs=len(titles),
        reload_dataloaders_every_n_epochs=1,  # or a round would train on the labels of the one before
        callbacks=[StepProgress(titles, data.recipe.steps), AdapterCheck(), *callbacks],
        logger=CSVLogger(folder, name="", version=""),
        log_every_n_steps=1,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    try:
        trainer.fit(detector, datamodule=data)
    except SIGTERMException:
        raise SystemExit(143) from None  # Lightning would leave with 0, as if the run had finished
    except SystemExit:
        if trainer.interrupted:  # Lightning turns Ctrl-C into a plain exit
            raise KeyboardInterrupt from None
        raise
