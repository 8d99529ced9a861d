"""`model.json`: all that a saved model needs besides its tensors."""

from pathlib import Path
from typing import Final, Literal

from pydantic import ValidationError

from gipl.config.schema import Count, Fraction, Frozen, Precision
from gipl.errors import UserError
from gipl.files import read_json, write_json
from gipl.runs.specs import Adapters, ModelSpec
from gipl.runs.weights import BaseIdentity

CARD = "model.json"
TENSORS: Final = "changes.safetensors"
EARLIER: Final = "earlier.safetensors"  # the changes of the stage before, where the last left some as they were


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
