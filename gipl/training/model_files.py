"""A saved model: the tensors that differ from the pretrained weights, as safetensors, and a card in JSON."""

from pathlib import Path

import torch
from hydra.utils import get_class
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from gipl.detectors.base import Detector
from gipl.detectors.hardware import choose_hardware
from gipl.errors import UserError, listing
from gipl.files import whole, write_json
from gipl.runs.card import CARD, ModelCard, Output, read_card
from gipl.runs.specs import Compute, ModelSpec
from gipl.runs.weights import Pretrained
from gipl.terminal import quiet_libraries
from gipl.training.lora import add_adapters

TENSORS = "changes.safetensors"


def load_detector(spec: ModelSpec, base: Pretrained, compute: Compute, saved: Path | None = None) -> Detector:
    """The pretrained detector with new class layers or, given a `saved` model's folder, that model."""
    try:
        architecture = get_class(spec.target)
    except (ImportError, ValueError) as error:
        raise UserError(f"This gipl has no detector {spec.target}. Check the name, or upgrade gipl.") from error
    if not issubclass(architecture, Detector):
        raise UserError(f"{spec.target} is not a detector. Name a subclass of gipl.detectors.base.Detector.")
    quiet_libraries()
    detector = architecture(spec, base, choose_hardware(compute))
    detector.changed.update(name for name, group, _ in detector.weights() if group == "classes")
    if saved:
        _apply(detector, saved)
    return detector.to(detector.hardware.device)


def _apply(detector: Detector, folder: Path) -> None:
    card, path = read_card(folder), folder / TENSORS
    if card.base.digest != detector.base.identity.digest:
        raise UserError(
            f"The model in {folder} was adapted from other weights than those now in {detector.base.folder}. "
            f"Use the original {card.base.weights}, or train again into a new output_dir."
        )
    if card.adapters:
        add_adapters(detector, card.adapters)
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} cannot be read ({error}). Copy it again.") from error
    parameters = {name: parameter for name, _, parameter in detector.weights()}
    faults = [f"missing: {name}" for name in sorted({*card.tensors, *detector.changed} - tensors.keys())]
    faults += [
        f"unexpected: {name} {list(tensor.shape)}"
        for name, tensor in tensors.items()
        if name not in parameters or parameters[name].shape != tensor.shape
    ]
    if faults:
        raise UserError(f"{path} does not fit the model in {CARD}. Copy both from the same run.{listing(faults, 5)}")
    with torch.no_grad():
        for name, tensor in tensors.items():
            parameters[name].copy_(tensor)
    detector.changed.update(tensors)


def save_detector(detector: Detector, folder: Path, output: Output | None = None) -> None:
    tensors = {name: p.detach().cpu().contiguous() for name, _, p in detector.weights() if name in detector.changed}
    with whole(folder / TENSORS) as draft:
        draft.write_bytes(save(tensors))  # safetensors' own writer hides a full disk, and ignores the umask
    card = ModelCard(
        model=detector.spec,
        base=detector.base.identity,
        adapters=detector.adapters,
        tensors=tuple(tensors),
        output=output,
    )
    write_json(folder / CARD, card.model_dump(mode="json"), indent=2)
