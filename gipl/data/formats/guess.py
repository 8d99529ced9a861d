"""Which format a folder seems to be in. It only words a message, and never decides how anything is read."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from gipl.data.formats import carpk, dota, voc, yolo
from gipl.data.formats.coco_files import coco_files
from gipl.data.formats.per_image import Labels, label_files
from gipl.data.formats.source import Source
from gipl.errors import UserError

SAMPLE = 20  # files


def guess_format(source: Source) -> str | None:
    texts = [path for part in source.parts for path in label_files(part)]
    tries: dict[str, tuple[Callable[[Path], Labels], list[Path]]] = {
        "voc": (voc.parse, [path for part in source.parts for path in voc.xml_files(part)]),
        "yolo": (partial(yolo.parse, classes=["any"] * 10_000), texts),
        "dota": (dota.parse, texts),
        "carpk": (carpk.parse, texts),
    }
    for name, (parse, files) in tries.items():
        if any(_has_objects(parse, path) for path in files[:SAMPLE]):
            return name
    return "coco" if coco_files(source.tree.ending(".json")) else None


def _has_objects(parse: Callable[[Path], Labels], path: Path) -> bool:
    try:
        return bool(parse(path).objects)
    except (UserError, OSError):
        return False
