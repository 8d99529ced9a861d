"""One `Trainer.fit`, with the settings that its rounds need."""

import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from gipl.errors import UserError, first_line
from gipl.stopping import Stopped
from gipl.store.curves import Watcher
from gipl.terminal import progress
from gipl.training.adapter_check import AdapterCheck
from gipl.training.datamodule import SupportData
from gipl.training.loader import Part
from gipl.training.module import DetectorModule
from gipl.training.process_group import Rank


class Steps(Callback):
    """Adds each step's losses to the curve, and shows one bar per epoch."""

    def __init__(self, data: SupportData, titles: Sequence[str], watch: Watcher) -> None:
        self.data, self.titles, self.watch = data, titles, watch
        self.bar = ExitStack()
        self.advance: Callable[[], None]

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch, taken = divmod(self.data.state.step, self.data.recipe.steps)
        self.advance = self.bar.enter_context(progress(self.titles[epoch], self.data.recipe.steps, taken))

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Part, batch_idx: int) -> None:
        if batch.is_last:
            self.data.state.curve.append(pl_module.last_point())
            self.watch(self.data.state.curve[-1:])
            self.advance()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.bar.__exit__(type(exception), exception, None)


class ExistingProcesses(LightningEnvironment):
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


class LossScaling(MixedPrecision):
    """float16's loss scaling without Lightning's autocast, since each detector chooses the layers that run under it."""

    def __init__(self, device: str) -> None:
        # From torch's own start of 65,536, a short stage would lose its first steps to overflows.
        super().__init__("16-mixed", device, torch.amp.GradScaler(device, init_scale=1024))

    def forward_context(self) -> Any:
        return nullcontext()


def fit(
    data: SupportData, titles: Sequence[str], watch: Watcher, callbacks: Sequence[Callback], loggers: Sequence[Logger]
) -> None:
    """Train for one epoch per title, from the step that `data.state` has reached."""
    runner, recipe = data.predictor.runner, data.recipe
    users = [callback.build(Callback) for callback in recipe.callbacks]
    # The buffers never change, and a detector may hold layers that its loss does not use.
    ddp = DDPStrategy(broadcast_buffers=False, find_unused_parameters=True)
    scaling = [LossScaling(runner.hardware.device)] if runner.hardware.precision == "float16" else []
    try:
        trainer = Trainer(
            accelerator=runner.hardware.device,
            devices=data.rank.size,
            strategy=ddp if data.rank.size > 1 else "auto",
            plugins=[ExistingProcesses(data.rank), *scaling],
            use_distributed_sampler=False,
            accumulate_grad_batches=data.accumulate,
            max_epochs=len(titles) - data.state.step // recipe.steps,
            reload_dataloaders_every_n_epochs=1,  # or a round would train on the labels of the one before
            callbacks=[Steps(data, titles, watch), AdapterCheck(), *callbacks, *users],
            logger=loggers or False,
            log_every_n_steps=1,
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in users),
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in users),
            enable_model_summary=False,
        )
        trainer.fit(DetectorModule(runner, recipe, data.state.step), datamodule=data)
    except MisconfigurationException as error:
        raise UserError(f"Lightning refused a callback, logger or schedule: {first_line(error)}") from error
    except SIGTERMException:
        raise Stopped(signal.SIGTERM) from None  # Lightning would exit with 0, as if the run had finished
    except SystemExit:
        if trainer.interrupted:  # Lightning turns Ctrl-C into a plain exit
            raise KeyboardInterrupt from None
        raise
    finally:
        data.close()
    if data.state.step < len(titles) * recipe.steps:
        raise UserError(
            f"A callback stopped the stage after step {data.state.step}, but a stage must take all its steps. "
            "Use train.steps for a shorter one, or select.split to keep its best checkpoint."
        )
