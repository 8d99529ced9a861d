"""LoRA through peft, with checks against the ways in which it fails silently."""

import re

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

from gipl.detectors.base import Detector
from gipl.errors import UserError, listing
from gipl.runs.specs import Adapters
from gipl.terminal import counted, say


def add_adapters(detector: Detector, adapters: Adapters) -> None:
    from peft import LoraConfig, inject_adapter_in_model  # most runs need not wait for it

    targets = []
    for part in adapters.parts:
        layers = [
            name
            for name, module in detector.named_modules()
            if isinstance(module, nn.Linear | nn.Conv2d)
            and name.startswith(detector.groups.get(part, ()))
            and re.fullmatch(detector.lora_layers, name)
        ]
        if not layers:
            raise UserError(f"This detector's {part} has no layer to adapt. Take it out of detector.lora_parts.")
        targets += layers
    # As a pattern: peft reads a list as endings, which other layers' names may share.
    pattern = "|".join(map(re.escape, targets))
    inject_adapter_in_model(LoraConfig(r=adapters.rank, lora_alpha=adapters.alpha, target_modules=pattern), detector)
    detector.adapters = adapters
    detector.changed.update(name for name, group, _ in detector.weights() if group == "adapters")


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
            say(f"These images taught nothing to {counted(len(unmoved), 'adapter')}:{listing(unmoved, 5)}", "yellow")


def _outputs(detector: nn.Module) -> dict[str, nn.Parameter]:
    """Each adapter's B, by its layer. B starts at zero, which leaves A without a gradient until the second step."""
    return {name.partition(".lora_B.")[0]: p for name, p in detector.named_parameters() if ".lora_B." in name}
