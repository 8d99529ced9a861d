"""DIOR: Pascal VOC, with a second set of oriented boxes, and class names that each copy spells in its own way."""

from pathlib import Path

from gipl.data.formats import voc
from gipl.data.formats.membership import image_sets
from gipl.data.formats.per_image import Format, Labels, read_per_image
from gipl.data.formats.source import Part, Source
from gipl.data.records import Dataset, squashed
from gipl.data.splits import words_in

CLASSES = (
    *("airplane", "airport", "baseballfield", "basketballcourt", "bridge", "chimney", "dam"),
    *("Expressway-Service-area", "Expressway-toll-station", "golffield", "groundtrackfield", "harbor", "overpass"),
    *("ship", "stadium", "storagetank", "tenniscourt", "trainstation", "vehicle", "windmill"),
)
SPELLINGS = {squashed(name): name for name in CLASSES} | {"golfcourse": "golffield", "harbour": "harbor"}


def read(source: Source) -> Dataset:
    form = Format(_label_files, parse, lambda names: sorted(names, key=str.lower), image_sets)
    return read_per_image(source, form)


def _label_files(part: Part) -> list[Path]:
    files = voc.xml_files(part)
    return [path for path in files if "oriented" not in words_in(path.parent.name)] or files


def parse(path: Path) -> Labels:
    labels = voc.parse(path)
    return labels._replace(
        objects=[one._replace(name=SPELLINGS.get(squashed(one.name), one.name)) for one in labels.objects]
    )
