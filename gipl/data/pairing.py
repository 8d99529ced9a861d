"""Which of a dataset's classes stand for which of a model's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gipl.data.classes import folded
from gipl.data.records import Images, tidy
from gipl.errors import UserError, first_few


def pair_classes(in_dataset: Sequence[str], in_model: Sequence[str], asked: Sequence[str]) -> dict[int, int]:
    """The model's class for each of the dataset's that has one: as `asked` with NAME=NAME, or else of the same name."""
    chosen: dict[int, int] = {}
    for text in asked:
        source, target = _pair(text, in_dataset, in_model)
        if chosen.setdefault(source, target) != target:
            raise UserError(f"--map gives the class {in_dataset[source]} two partners. Give it one.")
    if not (pairs := dict(sorted((namesakes(in_dataset, in_model) | chosen).items()))):
        raise UserError(
            f"The dataset has the classes {first_few(in_dataset, 20)}, and the model {first_few(in_model, 20)}. "
            "None has a partner. Pair them with --map DATASET_NAME=MODEL_NAME."
        )
    return pairs


def namesakes(in_dataset: Sequence[str], in_model: Sequence[str]) -> dict[int, int]:
    """The model's class of the same name, for each of the dataset's that has one. Case and separators do not count."""
    alike = {label: partner for label, name in enumerate(in_dataset) if (partner := _named(name, in_model)) is not None}
    # Names that the dataset keeps apart, such as a and A, do not both go to the class that one of them spells exactly.
    exact = {partner for label, partner in alike.items() if in_dataset[label] == in_model[partner]}
    return {label: to for label, to in alike.items() if to not in exact or in_dataset[label] == in_model[to]}


def _named(name: str, classes: Sequence[str]) -> int | None:
    if (name := tidy(name)) in classes:
        return classes.index(name)
    alike = [label for label, other in enumerate(classes) if folded(other) == folded(name)]
    return alike[0] if len(alike) == 1 else None


def _pair(text: str, in_dataset: Sequence[str], in_model: Sequence[str]) -> tuple[int, int]:
    """A name may hold an equals sign itself."""
    for at in (at for at, character in enumerate(text) if character == "="):
        source, target = _named(text[:at], in_dataset), _named(text[at + 1 :], in_model)
        if source is not None and target is not None:
            return source, target
    raise UserError(
        f"--map {text} should be DATASET_NAME=MODEL_NAME. The dataset has {first_few(in_dataset, 20)}, and the model "
        f"{first_few(in_model, 20)}. Settings go before --map."
    )


def renamed(images: Images, labels: Mapping[int, int]) -> Images:
    """The images with each box in its new class, and without the boxes that have none."""
    return tuple(
        replace(image, boxes=tuple(replace(box, label=labels[box.label]) for box in image.boxes if box.label in labels))
        for image in images
    )
