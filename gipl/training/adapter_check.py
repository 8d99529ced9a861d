"""A callback that catches LoRA adapters which silently learn nothing."""

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

from gipl.errors import UserError, listing
from gipl.terminal import counted, say


class AdapterCheck(Callback):
    """Stops after the first backward pass if an adapter has no part in the loss."""

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step:
            return
        if idle := [name for name, weight in _outputs(pl_module).items() if weight.grad is None]:
            raise UserError(
                f"These adapters get no gradient. Take their part out of detector.lora_parts:{listing(idle)}"
            )

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A gradient of zero is no fault: a pyramid's coarsest level has one until a large box comes.
        if unmoved := [name for name, weight in _outputs(pl_module).items() if not weight.any()]:
            say(f"Training left {counted(len(unmoved), 'adapter')} unchanged:{listing(unmoved, 5)}", "yellow")


def _outputs(detector: nn.Module) -> dict[str, nn.Parameter]:
    """Each adapter's B, by its layer. B starts at zero, which leaves A without a gradient until the second step."""
    return {name.partition(".lora_B.")[0]: p for name, p in detector.named_parameters() if ".lora_B." in name}
