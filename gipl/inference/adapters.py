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
        prefixes = detector.groups.get(part, ())
        if part == "backbone" and adapters.blocks:
            prefixes = _blocks(detector, prefixes)[-adapters.blocks :]
        layers = [
            name
            for name, module in detector.named_modules()
            if isinstance(module, nn.Linear | nn.Conv2d)
            and getattr(module, "groups", 1) == 1  # peft cannot adapt a depthwise convolution
            and name.startswith(prefixes)
            and re.fullmatch(detector.lora_layers, name)
        ]
        if not layers:
            raise UserError(f"This detector's {part} has no layer to adapt. Take it out of detector.lora_parts.")
        targets += layers
    # peft gets a pattern, since it reads a list as name endings, which other layers' names may share.
    pattern = "|".join(map(re.escape, targets))
    inject_adapter_in_model(LoraConfig(r=adapters.rank, lora_alpha=adapters.alpha, target_modules=pattern), detector)
    for name in targets:  # or peft would copy each input to float32, only for autocast to copy it back
        vars(detector.get_submodule(name))["cast_input_dtype_enabled"] = False
    detector.adapters = adapters
    detector.changed.update(name for name, group, _ in detector.weights() if group == "adapters")


def _blocks(detector: Detector, prefixes: tuple[str, ...]) -> tuple[str, ...]:
    names = (name for name, _ in detector.named_modules() if re.fullmatch(detector.blocks, name))
    if not (blocks := tuple(f"{name}." for name in names if name.startswith(prefixes))):
        raise UserError("This detector names no blocks in its backbone. Use detector.lora_blocks=all.")
    return blocks


def untie(layer: nn.Module, name: str) -> None:
    """Give the layer a copy of its own of a parameter. Grounding DINO's box layers share weights, but not adapters."""
    setattr(layer, name, nn.Parameter(layer.get_parameter(name).detach().clone()))


def merge_adapters(detector: Detector) -> None:
    """Add each adapter to its layer's weights, and remove it."""
    from peft.tuners.lora import LoraLayer

    for name, module in list(detector.named_modules()):
        if isinstance(module, LoraLayer):
            untie(module.get_base_layer(), "weight")
            module.merge()
            detector.set_submodule(name, module.get_base_layer())
            detector.changed.add(f"{name}.weight")
    detector.changed = {name for name in detector.changed if ".lora_" not in name}
    detector.adapters = None
    del detector.peft_config
