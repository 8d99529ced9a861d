"""LabelMe: a JSON file of shapes for each image. X-AnyLabeling writes the same format."""

import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from pydantic.dataclasses import dataclass

from gipl.data.finder import Finder
from gipl.data.formats.json_file import LENIENT, ClassName, Pixels, parse_json
from gipl.data.formats.membership import image_sets
from gipl.data.formats.per_image import Format, Labels, Object, read_per_image
from gipl.data.formats.shapes import around, hull
from gipl.data.formats.source import Part, Source
from gipl.data.prediction_folder import BOXES, RECORD
from gipl.data.records import Corners, Dataset
from gipl.data.tree import within_limit
from gipl.errors import UserError

WITHOUT_AREA = ("point", "points")
IN_PARTS = ("polygon", "mask")  # those that share a label and a group_id are pieces of one object
NO_OBJECTS = ("__ignore__", "_background_")  # LabelMe's own labels for pixels


@dataclass(config=LENIENT, slots=True)
class _Shape:
    label: ClassName
    points: Annotated[list[tuple[float, float]], Field(min_length=1)]
    shape_type: str | None = None
    group_id: str | None = None
    difficult: bool | None = None


@dataclass(config=LENIENT, slots=True)
class _File:
    shapes: list[_Shape]
    imagePath: str | None = None
    imageWidth: Pixels = 0
    imageHeight: Pixels = 0
    checked: Any = None  # X-AnyLabeling's mark
    flags: Any = None  # LabelMe has no such mark, but lets its user define one


_SCHEMA = TypeAdapter(_File)


def read(source: Source) -> Dataset:
    return read_per_image(source, Format(json_files, parse, lists=image_sets, image_name=_image_name))


def json_files(part: Part) -> list[Path]:
    """The JSON files that have shapes. A file that is named like an image counts too, so damage is reported."""

    def is_ours(path: Path) -> bool:
        if path.name == BOXES and path.with_name(RECORD).exists():
            return False
        return bool(part.images.named(path.stem)) or (path.is_file() and b'"shapes"' in within_limit(path).read_bytes())

    return list(filter(is_ours, part.labels.ending(".json"))) if part.labels else []


def _read(path: Path) -> _File:
    return parse_json(path, _SCHEMA, "LabelMe", "shapes and imagePath")


def _image_name(path: Path, images: Finder) -> str:
    """Renaming both files leaves `imagePath` stale, so it counts only where the file's own name does not tell."""
    if len(alike := images.named(path.stem)) == 1 or not (written := _read(path).imagePath):
        return path.stem
    return written if not alike or set(alike) & set(images.named(written.replace("\\", "/"))) else path.stem


def parse(path: Path) -> Labels:
    file, skipped = _read(path), []
    objects: dict[object, Object] = {}
    for number, shape in enumerate(file.shapes):
        kind = shape.shape_type or "polygon"
        if kind in WITHOUT_AREA or shape.label in NO_OBJECTS:
            skipped.append(kind if kind in WITHOUT_AREA else shape.label)
            continue
        if kind == "circle" and len(shape.points) != 2:
            raise UserError(f"{path}: shapes[{number}] is a circle, and needs 2 points. Correct it there.")
        key = (shape.label, shape.group_id) if kind in IN_PARTS and shape.group_id is not None else number
        corners = hull([*_corners(shape, kind), *(objects[key].corners if key in objects else ())])
        objects[key] = Object(shape.label, corners, bool(shape.difficult))
    is_verified = file.checked is True or (isinstance(file.flags, dict) and file.flags.get("verified") is True)
    return Labels(list(objects.values()), (file.imageWidth, file.imageHeight), skipped, is_verified)


def _corners(shape: _Shape, kind: str) -> Corners:
    if kind == "circle":  # its centre, and a point on its edge
        radius = math.dist(*shape.points)
        return around(*shape.points[0], radius, radius)
    return hull([value for point in shape.points for value in point])
