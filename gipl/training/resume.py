"""The callback that lets a stage stop after any step, and later go on as if it had not.

Lightning's checkpoints are pickles of the whole model, and resume exactly only between epochs, which here are hours.
"""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from gipl.stopping import STOPS, Stopped, set_handler
from gipl.training.datamodule import SupportData

NUMBER = "number:"  # marks optimiser state that is a plain number
SCALE = "loss_scale"


def _scaler(trainer: Trainer) -> torch.amp.GradScaler | None:
    return getattr(trainer.precision_plugin, "scaler", None)


class Resume(Callback):
    """Calls `save` with what has been learned: every `seconds`, between rounds, and before a signal takes effect."""

    def __init__(self, data: SupportData, save: Callable[[dict[str, Tensor]], None], seconds: float) -> None:
        self.data, self.save, self.seconds = data, save, seconds
        self.saved_at = time.monotonic()
        self.handlers = {number: signal.getsignal(number) for number in STOPS}  # before Lightning adds its own
        self.held: int | None = None

    @staticmethod
    def of(trainer: Any) -> "Resume":
        return next(callback for callback in trainer.callbacks if isinstance(callback, Resume))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        resumed = self.data.state.resumed
        if not resumed:
            return
        optimizer, taken = trainer.optimizers[0], self.data.state.step % self.data.recipe.steps
        saved_scale = resumed.pop(SCALE, None)
        if saved_scale is not None and (scaler := _scaler(trainer)):
            scale, growth = saved_scale.tolist()
            scaler.load_state_dict(scaler.state_dict() | {"scale": scale, "_growth_tracker": int(growth)})
        moments: dict[int, dict[str, Any]] = {}
        for key, tensor in resumed.items():
            kind, _, name = key.partition("/")
            if kind == "weights":
                pl_module.get_parameter(name).data.copy_(tensor)
            else:
                value = tensor.item() if kind.startswith(NUMBER) else tensor
                moments.setdefault(int(name), {})[kind.removeprefix(NUMBER)] = value
        resumed.clear()
        if taken:  # a new round starts its optimiser afresh
            optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
            for _ in range(taken):
                trainer.lr_scheduler_configs[0].scheduler.step()  # type: ignore[call-arg]

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._hold_signals()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if batch.index:
            return
        seeds = np.random.SeedSequence([self.data.seed, self.data.state.step, trainer.global_rank])
        seed = int(seeds.generate_state(1)[0])  # dropout must not depend on where the process began
        (torch.default_generator.manual_seed if pl_module.device.type == "cpu" else torch.manual_seed)(seed)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not batch.is_last:
            return
        held, last_round = self.held, trainer.current_epoch + 1 == trainer.max_epochs
        due = time.monotonic() - self.saved_at >= self.seconds or (trainer.is_last_batch and not last_round)
        if trainer.is_global_zero and (held or due):
            self._save(trainer)
        if held and trainer.is_global_zero:
            self._release()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._release()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self.held and not isinstance(exception, Stopped | KeyboardInterrupt):
            self._release()  # the signal may have caused the error, by ending a worker that had only just started

    @contextmanager
    def stoppable(self, trainer: Trainer) -> Iterator[None]:
        """For long work between two steps, which a signal must not wait for."""
        self._save(trainer)
        self._release()
        yield
        self._hold_signals()

    def _save(self, trainer: Trainer) -> None:
        parameters = trainer.lightning_module.named_parameters()
        learned = {f"weights/{name}": parameter.data for name, parameter in parameters if parameter.requires_grad}
        for index, moments in trainer.optimizers[0].state_dict()["state"].items():
            for kind, value in moments.items():
                if isinstance(value, Tensor):
                    learned[f"{kind}/{index}"] = value
                elif isinstance(value, int | float):
                    learned[f"{NUMBER}{kind}/{index}"] = torch.as_tensor(np.array(value))
        if scaler := _scaler(trainer):
            learned[SCALE] = torch.tensor([scaler.state_dict()[name] for name in ("scale", "_growth_tracker")])
        self.save(learned)
        self.saved_at = time.monotonic()

    def _hold_signals(self) -> None:
        for number in STOPS:
            set_handler(number, self._hold)

    def _hold(self, number: int, _: object) -> None:
        self.held = self.held or number
        set_handler(signal.SIGINT, self.handlers[signal.SIGINT])  # a second Ctrl-C does not wait for the step

    def _release(self) -> None:
        for number, handler in self.handlers.items():
            set_handler(number, handler)
        if self.held:
            signal.raise_signal(self.held)
