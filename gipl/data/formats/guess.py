"""Which formats a folder's labels seem to be in. This only serves errors, and never decides how a file is read."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from gipl.data.formats import carpk, cvat, dota, labelme, voc, yolo
from gipl.data.formats.coco_files import coco_files
from gipl.data.formats.per_image import Labels, label_files
from gipl.data.formats.source import Source
from gipl.errors import UserError

ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2", ".7z", ".rar")
# The formats that are not read: the endings of their files, and words that are all in the start of one.
UNREAD = {
    "CreateML JSON": ((".json",), (b'"annotations"', b'"coordinates"')),
    "Label Studio's own JSON": ((".json",), (b"rectanglelabels",)),
    "VGG Image Annotator": ((".json", ".csv"), (b"shape_attributes",)),
    "Supervisely JSON": ((".json",), (b'"classTitle"',)),
    "GeoJSON": ((".json", ".geojson"), (b'"FeatureCollection"',)),
    "CSV": ((".csv", ".tsv"), ()),
    "JSON Lines": ((".jsonl", ".ndjson"), ()),
    "TFRecord": ((".tfrecord", ".record"), ()),
    "Parquet": ((".parquet",), ()),
    "Excel": ((".xlsx", ".xls"), ()),
}
SAMPLE = 20  # files
BY_SUFFIX = {".xml": "voc", ".txt": "yolo", ".json": "labelme"}
PARSERS: dict[str, Callable[[Path], Labels]] = {
    "voc": voc.parse,
    "yolo": partial(yolo.parse, classes=["any"] * 10_000),
    "dota": dota.parse,
    "carpk": carpk.parse,
    "labelme": labelme.parse,
}


def guess_format(source: Source) -> str | None:
    texts = [path for part in source.parts for path in label_files(part)]
    tries = {
        "voc": [path for part in source.parts for path in voc.xml_files(part)],
        **dict.fromkeys(("yolo", "dota", "carpk"), texts),
        "labelme": [path for path in source.tree.ending(".json") if _mentions(path, b'"shapes"')],
    }
    for name, files in tries.items():
        if any(_has_objects(PARSERS[name], path) for path in files[:SAMPLE]):
            return name
    if any(map(cvat.xml_files, source.parts)):
        return "cvat"
    return "coco" if coco_files(source.tree.ending(".json")) else None


def in_another_format(source: Source, form: str) -> list[Path]:
    """The label files among those of `form` that are in another format, for images that have none in `form`.

    One button in labelImg switches its format, and so leaves a folder of both kinds.
    """
    if form not in BY_SUFFIX.values() or source.parts[0].split:
        return []
    images = source.parts[0].images
    files = [path for path in source.tree.ending(*BY_SUFFIX) if images.named(path.stem)]
    own = [path for path in files if BY_SUFFIX[path.suffix.lower()] == form]
    folders, stems = {path.parent for path in own}, {path.stem for path in own}
    others = (path for path in files if path.parent in folders and path.stem not in stems)
    return [path for path in others if _has_objects(PARSERS[BY_SUFFIX[path.suffix.lower()]], path)]


def unread_format(source: Source) -> str | None:
    """A message, if the labels seem to be in a format that gipl does not read, or in an archive.

    Where the reader has found broken label files, some other file beside them is not the cause.
    """

    def suspects(*endings: str) -> list[Path]:
        paths = source.tree.ending(*endings)[:SAMPLE]
        return [path for path in paths if not source.faults or any(str(path) in str(one) for one in source.faults)]

    for name, (endings, words) in UNREAD.items():
        if path := next((path for path in suspects(*endings) if _mentions(path, *words)), None):
            return (
                f"{path} seems to be {name}, and gipl does not read that format. Export the labels as COCO, YOLO, "
                "Pascal VOC, LabelMe or CVAT XML."
            )
    return next(map(unpack_first, suspects(*ARCHIVES)), None)


def unpack_first(archive: Path) -> str:
    return f"{archive} is an archive, which gipl does not read. Unpack it, and give the folder in dataset.root."


def _mentions(path: Path, *words: bytes) -> bool:
    """Whether all the words are in the file's first 64 kB."""
    try:
        with path.open("rb") as file:
            start = file.read(65_536)
    except OSError:
        return False
    return all(word in start for word in words)


def _has_objects(parse: Callable[[Path], Labels], path: Path) -> bool:
    try:
        return bool(parse(path).objects)
    except (UserError, OSError):
        return False
