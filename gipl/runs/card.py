"""`model.json`: all that a saved model needs besides its tensors."""

from pathlib import Path
from typing import Final, Literal

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from gipl.config.schema import Count, Fraction, Frozen, Precision
from gipl.errors import UserError
from gipl.files import read_json, write_json
from gipl.runs.checksums import CHECKSUMS, damaged_files, write_checksums
from gipl.runs.specs import Adapters, ModelSpec
from gipl.runs.weights import BaseIdentity

MODEL = "model"  # the subfolder of a run's folder
CARD = "model.json"
TENSORS: Final = "changes.safetensors"
EARLIER: Final = "earlier.safetensors"  # the changes of the stage before, where the last left some as they were
RESTORE = "Copy the run folder again, or run its training command again, which restores the model."
ZEROED_BLOCK = 65_536  # bytes in a row, which no trained layer has


class Output(Frozen):
    """How a finished run turns its model's candidates into the boxes that a user gets."""

    category_ids: tuple[int | str, ...]
    max_detections: Count
    nms: Fraction
    min_score: float
    precision: Precision


class ModelCard(Frozen):
    format_version: Literal[1] = 1
    model: ModelSpec
    base: BaseIdentity
    adapters: Adapters | None
    tensors: dict[Literal["earlier.safetensors", "changes.safetensors"], tuple[str, ...]]  # what to take from each
    output: Output | None  # None for a stage's model


def write_card(card: ModelCard, folder: Path) -> None:
    """The last step in saving a model, once its tensors are in the folder."""
    write_checksums(folder, [folder / name for name in card.tensors])
    write_json(folder / CARD, card.model_dump(mode="json"), indent=2)


def read_card(folder: Path) -> ModelCard:
    path = folder / CARD
    try:
        return ModelCard.model_validate(read_json(path))
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["loc"] == ("format_version",):
            raise UserError(f"{path} was written by a newer gipl. Upgrade gipl to use it.") from error
        where = ".".join(map(str, fault["loc"]))
        raise UserError(f"{path} is damaged ({where}: {fault['msg']}). Copy the run folder again.") from error


def check_tensors(folder: Path) -> None:
    """Refuse a model whose files have changed since they were saved."""
    if damaged := damaged_files(folder) if (folder / CHECKSUMS).exists() else _with_zeroed_blocks(folder):
        raise UserError(f"{damaged[0]} is damaged: it is not as it was saved. {RESTORE}")


def _with_zeroed_blocks(folder: Path) -> list[Path]:
    """For a model without checksums, as the first release saved it. Only adapters and class layers start as zeros."""

    def has_one(path: Path) -> bool:
        with safe_open(path, "numpy") as file:
            trained = [name for name in file.keys() if ".lora_" not in name and "class_offsets" not in name]  # noqa: SIM118
            return any(bytes(ZEROED_BLOCK) in file.get_tensor(name).tobytes() for name in trained)

    return [folder / name for name in read_card(folder).tensors if has_one(folder / name)]


def is_intact(folder: Path) -> bool:
    """Whether the model in this folder can be loaded, and is as it was saved."""
    try:
        read_card(folder)
        check_tensors(folder)
    except (UserError, FileNotFoundError, SafetensorError):
        return False
    return True
