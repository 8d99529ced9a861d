"""The labels that a stage hands on. They follow the support images' order, and hold no id or path."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from gipl.data.records import Box, Image, Images
from gipl.files import atomic_write

Labels = list[tuple[Box, ...]]
_LABELS = TypeAdapter(Labels)


@dataclass(frozen=True)
class Reviewed:
    image: Image  # a generated one, with its boxes
    rejected: str | None


_REVIEWED = TypeAdapter(list[Reviewed])


def with_reasons(generated: Images, rejections: Sequence[str | None]) -> list[Reviewed]:
    """An image is also rejected if labelling found no object in it."""
    pairs = zip(generated, rejections, strict=True)
    return [Reviewed(image, why or (None if image.objects else "has no confident object")) for image, why in pairs]


def save_reviewed(stage_folder: Path, reviewed: list[Reviewed]) -> None:
    """The images are copied in, so that a later change in the store cannot put other pixels under these labels."""
    held = []
    for number, one in enumerate(reviewed):
        path = Path("images", f"{number}{one.image.path.suffix}")
        with atomic_write(stage_folder / path) as draft:
            shutil.copyfile(one.image.path, draft)
        held.append(replace(one, image=replace(one.image, path=path)))
    with atomic_write(stage_folder / "generated.json") as draft:
        draft.write_bytes(_REVIEWED.dump_json(held))


def load_reviewed(stage_folder: Path) -> list[Reviewed]:
    held = _REVIEWED.validate_json((stage_folder / "generated.json").read_bytes())
    return [replace(one, image=replace(one.image, path=stage_folder / one.image.path)) for one in held]


def relabelled(support: Images, labels: Labels) -> Images:
    return tuple(replace(image, boxes=boxes) for image, boxes in zip(support, labels, strict=True))


def save_labels(stage_folder: Path, round_: int, labels: Labels) -> None:
    with atomic_write(stage_folder / f"round_{round_}.json") as draft:
        draft.write_bytes(_LABELS.dump_json(labels))


def load_labels(stage_folder: Path, round_: int, support: Images) -> Images:
    return relabelled(support, _LABELS.validate_json((stage_folder / f"round_{round_}.json").read_bytes()))
