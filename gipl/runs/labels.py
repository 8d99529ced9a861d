"""The labels that a stage hands on. They follow the support images' order, and hold no id or path."""

from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from gipl.data.records import Box, Images

_LABELS = TypeAdapter(list[tuple[Box, ...]])


def save_labels(stage_folder: Path, round_: int, images: Images) -> None:
    (stage_folder / f"round_{round_}.json").write_bytes(_LABELS.dump_json([image.boxes for image in images]))


def load_labels(stage_folder: Path, round_: int, support: Images) -> Images:
    labels = _LABELS.validate_json((stage_folder / f"round_{round_}.json").read_bytes())
    return tuple(replace(image, boxes=boxes) for image, boxes in zip(support, labels, strict=True))
