"""The labels that a stage hands on. They follow the support images' order, and hold no id or path."""

from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from gipl.data.records import Box, Images
from gipl.files import whole

Labels = list[tuple[Box, ...]]
_LABELS = TypeAdapter(Labels)


def relabelled(support: Images, labels: Labels) -> Images:
    return tuple(replace(image, boxes=boxes) for image, boxes in zip(support, labels, strict=True))


def save_labels(stage_folder: Path, round_: int, labels: Labels) -> None:
    with whole(stage_folder / f"round_{round_}.json") as draft:
        draft.write_bytes(_LABELS.dump_json(labels))


def load_labels(stage_folder: Path, round_: int, support: Images) -> Images:
    return relabelled(support, _LABELS.validate_json((stage_folder / f"round_{round_}.json").read_bytes()))
