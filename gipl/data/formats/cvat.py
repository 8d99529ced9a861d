"""CVAT's own XML, for images or for video: one file for each task or project, with the shapes of all its images."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from gipl.data.classes import join_classes
from gipl.data.formats.lines import numbers
from gipl.data.formats.per_image import Object
from gipl.data.formats.shapes import ellipse, hull, rotated, skipped_note
from gipl.data.formats.source import Part, Source
from gipl.data.formats.xml_file import read_xml, tag_of, text_of
from gipl.data.records import Box, Corners, Dataset, Image, Split, tidy
from gipl.data.splits import SPLITS, SplitNames
from gipl.errors import UserError

OUTLINES = ("box", "ellipse", "mask", "polygon", "polyline")


class _Frame(NamedTuple):
    file: Path
    name: str
    subset: str
    size: tuple[int, int]
    objects: list[Object]


def read(source: Source) -> Dataset:
    frames: list[tuple[Part, _Frame]] = []
    listed, skipped = [], list[str]()
    for part in source.parts:
        for path in xml_files(part):
            with source.noting_faults():
                root = read_xml(path)
                own = list(_frames(path, root, part, skipped))
                declared = [tidy(text_of(name)) for name in root.iterfind("meta//labels/label/name")]
                listed.append([*filter(None, declared), *sorted({one.name for frame in own for one in frame.objects})])
                frames += [(part, frame) for frame in own]
        if not part.labels:  # a split of images alone
            names = (path.relative_to(part.images.tree.root).as_posix() for path in part.images.images)
            frames += [(part, _Frame(part.images.tree.root, name, "", (0, 0), [])) for name in names]
    source.notes.extend(skipped_note(skipped))
    classes, label_of = join_classes(listed, source.notes)

    splits = {}
    for name, members in _by_split(frames, source).items():
        images = []
        for number, (path, frame) in enumerate(sorted(members.items(), key=lambda item: item[1].name), start=1):
            boxes = tuple(Box(one.corners, label_of[one.name]) for one in frame.objects)
            images.append(
                Image(
                    number,
                    frame.name,
                    path,
                    *frame.size,
                    boxes,
                    review="saved" if frame.file.is_file() else "unlabelled",
                )
            )
        file = next(iter(members.values())).file
        splits[name] = Split(file, tuple(images), {label: label + 1 for label in range(len(classes))})
    return Dataset(source.tree.root, classes, splits)


def xml_files(part: Part) -> list[Path]:
    """The XML files that start like CVAT's. A file with CVAT's usual name counts too, so damage is reported."""

    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            return path.name == "annotations.xml" or b"<annotations" in file.read(4096).replace(b"\0", b"")

    return list(filter(is_ours, part.labels.ending(".xml"))) if part.labels else []


def _by_split(frames: list[tuple[Part, _Frame]], source: Source) -> dict[str, dict[Path, _Frame]]:
    """A frame's subset tells its split, or else the name of its file, that file's folder, or its own folder."""
    names = SplitNames(name for _, frame in frames for name in (frame.subset, frame.file.stem))
    members: dict[str, dict[Path, _Frame]] = defaultdict(dict)
    for part, frame in frames:
        with source.noting_faults():
            told = names.split_of(frame.file.stem, frame.subset) or source.tree.split_of(frame.file)
            path = part.images.find(f"{frame.subset}/{frame.name}".lstrip("/"), frame.file, told)
            split = part.split or told or source.tree.split_of(path) or "train"
            if (other := members[split].setdefault(path, frame)) is not frame:
                raise UserError(
                    f"{other.file} and {frame.file} both label {path}. Remove one, or name each split's labels, as in "
                    "dataset.train=FILE."
                )
    return {name: members[name] for name in SPLITS if members[name]}


def _frames(path: Path, root: Element, part: Part, skipped: list[str]) -> Iterator[_Frame]:
    if tag_of(root) != "annotations":
        raise UserError(f"{path} is not CVAT's XML: it starts with <{tag_of(root)}>. Export CVAT for images 1.1.")

    def frame(name: str, about: Element, shapes: list[tuple[Element, Element]]) -> _Frame:
        """`shapes` pairs each with the element that holds its label."""
        skipped.extend(tag_of(shape) for shape, _ in shapes if tag_of(shape) not in OUTLINES)
        try:
            width, height = numbers([about.get(side) or "0" for side in ("width", "height")])
            objects = [_object(shape, owner) for shape, owner in shapes if tag_of(shape) in OUTLINES]
        except ValueError as error:
            raise UserError(f"{path}, image {name}: {error}. Correct it there.") from error
        return _Frame(path, name, about.get("subset", ""), (round(width), round(height)), objects)

    for image in root.iterfind("image"):
        yield frame(image.get("name", ""), image, [(shape, shape) for shape in image])
    tracked = defaultdict(list)  # in an export for video, which has the shapes of every frame, interpolated or not
    for track in root.iterfind("track"):
        for shape in (shape for shape in track if shape.get("outside") != "1"):
            tracked[track.get("subset", ""), shape.get("frame", "")].append((shape, track))
    for (_, number), shapes in tracked.items():
        stem = f"frame_{number:0>6}"
        yield frame(next((image.name for image in part.images.named(stem)), stem), shapes[0][1], shapes)


def _object(shape: Element, owner: Element) -> Object:
    if not (name := tidy(owner.get("label", ""))):
        raise ValueError(f"a <{tag_of(shape)}> has no label")
    return Object(name, _corners(shape))


def _corners(shape: Element) -> Corners:
    def values(*names: str) -> list[float]:
        if lacking := [name for name in names if name not in shape.attrib]:
            raise ValueError(f"a <{tag_of(shape)}> has no {lacking[0]}")
        return numbers([shape.attrib[name] for name in names])

    [degrees] = numbers([shape.get("rotation") or "0"])
    match tag_of(shape):
        case "box":
            left, top, right, bottom = values("xtl", "ytl", "xbr", "ybr")
            return rotated((left, top, right, bottom), degrees)
        case "ellipse":
            x, y, across, down = values("cx", "cy", "rx", "ry")
            return ellipse(x, y, across, down, degrees)
        case "mask":
            left, top, width, height = values("left", "top", "width", "height")
            return left, top, left + width, top + height
    points = [numbers(point.split(",")) for point in shape.get("points", "").split(";")]
    if any(len(point) != 2 for point in points):
        raise ValueError(f"the points of a <{tag_of(shape)}> are not x,y;x,y")
    return hull([value for point in points for value in point])
