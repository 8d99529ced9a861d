"""LoRA through peft, with checks against the ways in which it fails silently."""

import re

from peft import LoraConfig, inject_adapter_in_model
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

from gipl.detectors.base import Detector
from gipl.errors import UserError, listing
from gipl.runs.specs import Adapters


def add_adapters(detector: Detector, adapters: Adapters) -> None:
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
        # B starts at zero, which leaves A without a gradient until the second step.
        idle = [
            name.partition(".lora_B.")[0]
            for name, parameter in pl_module.named_parameters()
            if ".lora_B." in name and (parameter.grad is None or not parameter.grad.any())
        ]
        if idle:
            raise UserError(
                f"These adapters get no gradient. Take their part out of detector.lora_parts:{listing(idle)}"
            )
