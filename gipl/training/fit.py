"""One `Trainer.fit`, with the settings that its rounds need."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from statistics import fmean
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import SIGTERMException

from gipl.detectors.base import Detector
from gipl.runs.curves import Watcher
from gipl.terminal import progress
from gipl.training.datamodule import SupportData
from gipl.training.lora import AdapterCheck
from gipl.training.team import Rank


class Steps(Callback):
    """Adds each step's losses to the curve, and shows one bar per epoch."""

    def __init__(self, data: SupportData, titles: Sequence[str], watch: Watcher) -> None:
        self.data, self.titles, self.watch = data, titles, watch
        self.bar = ExitStack()
        self.parts: list[dict[str, float]] = []  # of the step under way
        self.advance: Callable[[], None]

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch, taken = divmod(self.data.state.step, self.data.recipe.steps)
        self.advance = self.bar.enter_context(progress(self.titles[epoch], self.data.recipe.steps, taken))

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        count = self.data.recipe.accumulate
        self.parts.append({name: float(value) for name, value in outputs.items()})
        self.parts[-1]["loss"] *= count  # Lightning has divided it
        if len(self.parts) < count:
            return
        self.data.state.curve.append({name: fmean(part[name] for part in self.parts) for name in outputs})
        self.parts.clear()
        self.watch(self.data.state.curve[-1:])
        self.advance()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.bar.__exit__(type(exception), exception, None)


class TeamEnvironment(LightningEnvironment):
    """Tells Lightning that the processes exist already, whatever a scheduler's variables say."""

    def __init__(self, rank: Rank) -> None:
        super().__init__()
        self.rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self.rank.index

    def node_rank(self) -> int:
        return 0


def fit(detector: Detector, data: SupportData, titles: Sequence[str], watch: Watcher, *callbacks: Callback) -> None:
    """Train for one epoch per title, from the step that `data.state` has reached."""
    detector.prepare_to_train(data.recipe, data.state.step)
    # The buffers never change, and a detector may hold layers that its loss does not use.
    ddp = DDPStrategy(broadcast_buffers=False, find_unused_parameters=True)
    trainer = Trainer(
        accelerator=detector.hardware.device,
        devices=data.rank.size,
        strategy=ddp if data.rank.size > 1 else "auto",
        plugins=[TeamEnvironment(data.rank)],
        use_distributed_sampler=False,
        accumulate_grad_batches=data.recipe.accumulate,
        max_epochs=len(titles) - data.state.step // data.recipe.steps,
        reload_dataloaders_every_n_epochs=1,  # or a round would train on the labels of the one before
        callbacks=[Steps(data, titles, watch), AdapterCheck(), *callbacks],
        logger=False,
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
