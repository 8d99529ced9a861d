"""`model.json`: all that a saved model needs besides its tensors."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open

from gipl.checksums import CHECKSUMS, damaged_files, write_checksums
from gipl.config.fields import Count, Fraction, Frozen, Precision
from gipl.config.method import Proposing
from gipl.config.refine import RefinerSettings
from gipl.errors import UserError, listing
from gipl.files import read_json, write_json
from gipl.hub.specs import Adapters, ModelSpec
from gipl.hub.weights import BaseIdentity

RESULT = "result.json"  # written last
MODEL = "model"  # the subfolder of a run's folder
CARD = "model.json"
TENSORS: Final = "changes.safetensors"
EARLIER: Final = "earlier.safetensors"  # the changes of the stage before, where the last left some as they were
REFINER = "refiner.safetensors"
RESTORE = "Copy the run folder again, or run its training command again, which restores the model."
ZEROED_BLOCK = 65_536  # bytes in a row, which no trained layer has


class Output(Frozen):
    """How a finished run turns its model's candidates into the boxes that a user gets."""

    category_ids: tuple[int | str, ...]
    max_detections: Count
    nms: Fraction
    min_score: float
    precision: Precision
    int8: tuple[str, ...] = ()  # the digests of the weights whose frozen blocks run in int8 on a CPU


class RefinerCard(Frozen):
    """The second stage, whose tensors are in `REFINER`."""

    weights: Annotated[tuple[BaseIdentity, ...], Field(min_length=1, max_length=2)]  # the encoder's, the segmenter's
    settings: RefinerSettings
    proposing: Proposing
    detector_min_score: float | None = None  # the threshold for the detector alone, under `--refine none`


class ModelCard(Frozen):
    # 2 adds the second stage, and 3 `int8` and `detector_min_score`. A card that has none of them is written as 1.
    format_version: Literal[1, 2, 3] = 1
    model: ModelSpec
    base: BaseIdentity
    adapters: Adapters | None
    tensors: dict[Literal["earlier.safetensors", "changes.safetensors"], tuple[str, ...]]  # what to take from each
    output: Output | None  # None for a stage's model
    refiner: RefinerCard | None = None


def write_card(card: ModelCard, folder: Path) -> None:
    """The last step in saving a model, once its tensors are in the folder."""
    write_checksums(folder, [folder / name for name in (*card.tensors, *([REFINER] if card.refiner else []))])
    has_int8 = card.output and card.output.int8
    card = card.model_copy(update={"format_version": 3 if has_int8 or card.refiner else 1})
    left_out: Any = {"model": {"source"}, "output": set() if has_int8 else {"int8"}}
    left_out |= {} if card.refiner else {"refiner": True}
    write_json(folder / CARD, card.model_dump(mode="json", exclude=left_out), indent=2)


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


def read_run_card(run: Path, allowed: Collection[str] | None = ()) -> tuple[ModelCard, Output]:
    """The card of a finished run, which may be someone else's. Its detector must be ours, or one of the `allowed`.

    None allows any, for a caller that will not import it.
    """
    if not (run / MODEL / CARD).is_file():
        runs = sorted(str(path.parent) for path in run.glob(f"*/{RESULT}"))
        remedy = f"Give one of the runs in it:{listing(runs)}" if runs else "Give the run folder that training printed."
        if (run / RESULT).is_file():
            remedy = RESTORE
        raise UserError(f"{run} is not a finished run: it has no {MODEL}/{CARD}. {remedy}")
    card = read_card(run / MODEL)
    if card.output is None:
        raise UserError(f"{run / MODEL} holds an unfinished stage's model. Give the run folder that training printed.")
    if (
        allowed is not None
        and not (target := card.model.target).startswith("gipl.detectors.")
        and target not in allowed
    ):
        raise UserError(
            f"{run / MODEL / CARD} names the class {target}, which is not one of gipl's detectors. Importing it would "
            f'run its code. If you trust it, add --allow {target}, or pass allow="{target}" to gipl.load.'
        )
    return card, card.output


def check_tensors(folder: Path) -> None:
    """Refuse a model whose files have changed since they were saved."""
    has_checksums = (folder / CHECKSUMS).exists() or read_card(folder).format_version > 1
    if damaged := damaged_files(folder) if has_checksums else _with_zeroed_blocks(folder):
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
