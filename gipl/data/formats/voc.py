"""Pascal VOC: an XML file for each image, named like it. The `<filename>` inside is often wrong, and is not read."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from gipl.data.formats.lines import numbers
from gipl.data.formats.membership import image_sets
from gipl.data.formats.per_image import Format, Labels, Object, read_per_image
from gipl.data.formats.shapes import around, hull, rotated
from gipl.data.formats.source import Part, Source
from gipl.data.formats.xml_file import children, read_xml, tag_of, text_of
from gipl.data.records import Corners, Dataset, tidy
from gipl.errors import UserError

UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
CORNERS = [f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
CENTRED = ("cx", "cy", "w", "h", "angle")
FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def read(source: Source) -> Dataset:
    return read_per_image(source, Format(xml_files, parse, lists=image_sets))


def xml_files(part: Part) -> list[Path]:
    files = [path for path in part.labels.ending(".xml") if ".aux." not in path.name] if part.labels else []  # GDAL's
    return files if any(part.images.named(path.stem) for path in files) else []


def parse(path: Path) -> Labels:
    root = read_xml(path)
    if tag_of(root) != "annotation":
        raise UserError(f"{path} is not Pascal VOC: it starts with <{tag_of(root)}>. Export the labels as VOC or COCO.")
    objects = []
    for number, element in enumerate((child for child in root if tag_of(child) == "object"), start=1):
        try:
            objects.append(_object(children(element)))
        except ValueError as error:
            raise UserError(f"{path}, object {number}: {error}. Correct it there.") from error
    size = children(children(root).get("size"))
    try:
        width, height = numbers([text_of(size.get(side)) or "0" for side in ("width", "height")])
    except ValueError:
        width = height = 0  # the image itself says
    return Labels(objects, (round(width), round(height)), is_verified=root.get("verified") == "yes")  # labelImg's mark


def _object(fields: dict[str, Element]) -> Object:
    if not (name := tidy(text_of(fields.get("name")))):
        raise ValueError("it has no <name>")
    corners = _corners(fields)
    if (difficult := FLAGS.get(text_of(fields.get("difficult")).lower())) is None:
        raise ValueError("its <difficult> is neither 0 nor 1")
    return Object(name, corners, difficult)


def _corners(fields: dict[str, Element]) -> Corners:
    upright, oriented = children(fields.get("bndbox")), children(fields.get("robndbox"))
    if upright or not oriented:
        left, top, right, bottom = _values(upright, UPRIGHT)
        return rotated((left, top, right, bottom), _cvat_rotation(fields.get("attributes")))
    if "cx" in oriented:  # roLabelImg's
        x, y, width, height, radians = _values(oriented, CENTRED)
        return rotated(around(x, y, width / 2, height / 2), math.degrees(radians))
    return hull(_values(oriented, CORNERS))  # DIOR's


def _cvat_rotation(attributes: Element | None) -> float:
    """CVAT writes a box as it was before its turn, and the degrees among the attributes."""
    for attribute in map(children, () if attributes is None else attributes):
        if text_of(attribute.get("name")) == "rotation":
            return numbers([text_of(attribute.get("value")) or "0"])[0]
    return 0


def _values(box: dict[str, Element], tags: Sequence[str]) -> list[float]:
    if lacking := [tag for tag in tags if not text_of(box.get(tag))]:
        raise ValueError(f"its box has no <{lacking[0]}>")
    return numbers([text_of(box[tag]) for tag in tags])
