"""A saved model: the tensors that differ from the pretrained weights, as safetensors, and a card in JSON."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from gipl.config.component import Component
from gipl.data.pairing import namesakes
from gipl.detectors.base import Detector
from gipl.errors import UserError, listing
from gipl.files import atomic_write, hardlink
from gipl.hub.card import (
    CARD,
    EARLIER,
    REFINER,
    TENSORS,
    ModelCard,
    Output,
    RefinerCard,
    check_tensors,
    read_card,
    write_card,
)
from gipl.hub.specs import Compute, ModelSpec
from gipl.hub.weights import Pretrained
from gipl.inference.adapters import add_adapters, merge_adapters, untie
from gipl.inference.runner import Runner
from gipl.logs import quiet_libraries
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.hardware import Hardware, choose_hardware, repair_batch_norm
from gipl.nn.onednn_pack import pack_frozen_layers


def _component(spec: ModelSpec) -> Component:
    return Component.model_validate({**spec.options, "_target_": spec.target})


def hardware_for(spec: ModelSpec, compute: Compute) -> Hardware:
    kind: Any = _component(spec).load(Detector)
    quiet_libraries()
    return choose_hardware(compute, kind.rare_operators)


def load_runner(
    spec: ModelSpec,
    base: Pretrained,
    compute: Compute,
    saved: Path | None = None,
    cache: Path | None = None,
    cache_gb: float = 0,
    start: Path | None = None,
    int8: tuple[str, ...] = (),
) -> Runner:
    """The pretrained detector with new class layers or, given a `saved` model's folder, that model. It is frozen.

    `start` is the folder of a model with other classes, to take in place of the pretrained one. `int8` is as in
    `Output`.
    """
    hardware = hardware_for(spec, compute).with_int8(int8)
    detector = _component(spec).build(Detector, spec, base)
    detector.precision, detector.is_batched = hardware.dtype, hardware.device != "cpu"
    detector.changed.update(name for name, group, _ in detector.weights() if group == "classes")
    repair_batch_norm(detector)
    if saved:
        _apply(detector, saved)
    elif start:
        _apply(detector, start)
        if detector.adapters:
            merge_adapters(detector)
    pack_frozen_layers(detector.to(hardware.device).requires_grad_(False).eval())
    detector.precompute()
    on_disk = cache_gb and hardware.device == "cpu"  # a GPU computes features as fast as a disk reads them
    return Runner(detector, hardware, FeatureCache(cache if on_disk else None, cache_gb * 1e9))


def for_prediction(runner: Runner) -> Runner:
    """The same runner with its adapters merged into their layers, so that they take no time. It is not for saving."""
    if runner.detector.adapters:
        merge_adapters(runner.detector)
        runner.detector.requires_grad_(False)
    return runner


def _apply(detector: Detector, folder: Path) -> None:
    card, path = read_card(folder), folder / TENSORS
    if card.base.digest != detector.base.identity.digest:
        raise UserError(
            f"The model in {folder} was adapted from other weights than those now in {detector.base.path}. "
            f"Use the original {card.base.weights}, or train again into a new output_dir."
        )
    if card.adapters:
        add_adapters(detector, card.adapters)
    tensors = {}
    for file, names in card.tensors.items():
        try:
            stored = load_file(folder / file)
        except (OSError, SafetensorError) as error:
            raise UserError(f"{folder / file} cannot be read ({error}). Copy it again.") from error
        tensors.update(stored if file == TENSORS else {name: stored[name] for name in names if name in stored})
    wanted = detector.changed.union(*card.tensors.values())
    everywhere = dict(detector.named_parameters(remove_duplicate=False)).keys()
    for tied in (everywhere - dict(detector.named_parameters()).keys()) & {*tensors, *map(_adapted, tensors)}:
        layer, _, name = tied.rpartition(".")
        untie(detector.get_submodule(layer), name)
    parameters = {name: parameter for name, _, parameter in detector.weights()}
    if card.model.classes != detector.spec.classes:
        tensors |= _class_rows(detector, tensors, card.model.classes)
    faults = [f"missing: {name}" for name in sorted(wanted - tensors.keys())]
    faults += [
        f"unexpected: {name} {list(tensor.shape)}"
        for name, tensor in tensors.items()
        if name not in parameters or parameters[name].shape != tensor.shape
    ]
    if faults:
        raise UserError(f"{path} does not fit the model in {CARD}. Copy both from the same run.{listing(faults, 5)}")
    check_tensors(folder)
    with torch.no_grad():
        for name, tensor in tensors.items():
            parameters[name].copy_(tensor)
    detector.changed.update(tensors)


def _adapted(name: str) -> str:
    """What a parameter is called once its layer has an adapter."""
    return ".base_layer.".join(name.rsplit(".", 1))


def _class_rows(detector: Detector, saved: dict[str, Tensor], classes: Sequence[str]) -> dict[str, Tensor]:
    """The detector's class layers, with the saved row of each class that is among the saved model's `classes`."""
    pairs, layers = namesakes(detector.spec.classes, classes), {}
    for name, group, parameter in detector.weights():
        is_by_class = group == "classes" and re.fullmatch(detector.class_rows, name) and name in saved
        if is_by_class and (len(classes), *parameter.shape[1:]) == saved[name].shape:
            layers[name] = parameter.detach().clone()
            layers[name][list(pairs)] = saved[name][list(pairs.values())]
    return layers


def save_detector(detector: Detector, folder: Path, parent: Path | None = None, output: Output | None = None) -> None:
    """`parent` is the saved model that it started from. Many LoRA runs share that one's file."""
    changed = {name: parameter for name, _, parameter in detector.weights() if name in detector.changed}
    shared = set(read_card(parent).tensors[TENSORS] if parent else ())
    own = {name: parameter for name, parameter in changed.items() if parameter.requires_grad or name not in shared}
    inherited = tuple(name for name in changed if name not in own)
    if parent and inherited:
        hardlink(parent / TENSORS, folder / EARLIER)
    tensors = {name: parameter.detach().cpu().contiguous() for name, parameter in own.items()}
    with atomic_write(folder / TENSORS) as draft:
        draft.write_bytes(save(tensors))  # safetensors' own writer hides a full disk, and ignores the umask
    card = ModelCard(
        model=detector.spec,
        base=detector.base.identity,
        adapters=detector.adapters,
        tensors={EARLIER: inherited, TENSORS: tuple(own)} if inherited else {TENSORS: tuple(own)},
        output=output,
    )
    write_card(card, folder)


def publish(stage: Path, folder: Path, output: Output, refiner: tuple[Path, RefinerCard] | None = None) -> None:
    """A stage's model as a run's. `refiner` is the second stage's folder and card."""
    card = read_card(stage).model_copy(update={"output": output})
    for name in card.tensors:
        hardlink(stage / name, folder / name)
    if refiner:
        hardlink(refiner[0] / REFINER, folder / REFINER)
        card = card.model_copy(update={"refiner": refiner[1]})
    write_card(card, folder)
