"""Pascal VOC: an XML file for each image, named like it. The `<filename>` inside is often wrong, and is not read."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from gipl.data.formats.lines import hull, numbers
from gipl.data.formats.per_image import Format, Labels, Object, image_sets, read_per_image
from gipl.data.formats.source import Part, Source
from gipl.data.records import Dataset, tidy
from gipl.data.tree import within_limit
from gipl.errors import UserError

UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
ORIENTED = [f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def read(source: Source) -> Dataset:
    return read_per_image(source, Format(xml_files, parse, lists=image_sets))


def xml_files(part: Part) -> list[Path]:
    files = [path for path in part.labels.ending(".xml") if ".aux." not in path.name] if part.labels else []  # GDAL's
    return files if any(part.images.named(path.stem) for path in files) else []


def parse(path: Path) -> Labels:
    try:
        root = fromstring(within_limit(path).read_bytes().lstrip(b" \t\r\n"))
    except DefusedXmlException as error:
        raise UserError(f"{path} declares XML entities, which are never expanded. Remove its DOCTYPE.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not valid XML ({error}). Correct it, and save it in UTF-8.") from error
    if _tag(root) != "annotation":
        raise UserError(f"{path} is not Pascal VOC: it starts with <{_tag(root)}>. Export the labels as VOC or COCO.")
    objects = []
    for number, element in enumerate((child for child in root if _tag(child) == "object"), start=1):
        try:
            objects.append(_object(_children(element)))
        except ValueError as error:
            raise UserError(f"{path}, object {number}: {error}. Correct it there.") from error
    size = _children(_children(root).get("size"))
    try:
        width, height = numbers([_text(size.get(side)) or "0" for side in ("width", "height")])
    except ValueError:
        width = height = 0  # the image itself says
    return Labels(objects, (round(width), round(height)))


def _object(fields: dict[str, Element]) -> Object:
    if not (name := tidy(_text(fields.get("name")))):
        raise ValueError("it has no <name>")
    box, tags = _children(fields.get("bndbox")), list(UPRIGHT)
    if oriented := not box and "robndbox" in fields:  # DIOR's
        box, tags = _children(fields["robndbox"]), ORIENTED
    if lacking := [tag for tag in tags if not _text(box.get(tag))]:
        raise ValueError(f"its box has no <{lacking[0]}>")
    values = numbers([_text(box[tag]) for tag in tags])
    if (difficult := FLAGS.get(_text(fields.get("difficult")).lower())) is None:
        raise ValueError("its <difficult> is neither 0 nor 1")
    return Object(name, hull(values) if oriented else (values[0], values[1], values[2], values[3]), difficult)


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _children(element: Element | None) -> dict[str, Element]:
    return {} if element is None else {_tag(child): child for child in element}


def _text(element: Element | None) -> str:
    return "" if element is None else (element.text or "").strip()
