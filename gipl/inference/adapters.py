"""Adding LoRA adapters to a detector, through peft."""

import re

from torch import nn

from gipl.detectors.base import Detector
from gipl.errors import UserError
from gipl.hub.specs import Adapters


def add_adapters(detector: Detector, adapters: Adapters) -> None:
    from peft import LoraConfig, inject_adapter_in_model  # most runs need not wait for it

    targets = []
    for part in adapters.parts:
        layers = [
            name
            for name, module in detector.named_modules()
            if isinstance(module, nn.Linear | nn.Conv2d)
            and getattr(module, "groups", 1) == 1  # peft cannot adapt a depthwise convolution
            and name.startswith(detector.groups.get(part, ()))
            and re.fullmatch(detector.lora_layers, name)
        ]
        if not layers:
            raise UserError(f"This detector's {part} has no layer to adapt. Take it out of detector.lora_parts.")
        targets += layers
    # peft gets a pattern, since it reads a list as name endings, which other layers' names may share.
    pattern = "|".join(map(re.escape, targets))
    inject_adapter_in_model(LoraConfig(r=adapters.rank, lora_alpha=adapters.alpha, target_modules=pattern), detector)
    detector.adapters = adapters
    detector.changed.update(name for name, group, _ in detector.weights() if group == "adapters")
