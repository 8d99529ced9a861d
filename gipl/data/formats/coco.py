"""COCO: a JSON file for each split, and perhaps the few-shot benchmark's `K_shot.json` files."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pycocotools import mask
from pydantic import BeforeValidator, TypeAdapter
from pydantic.dataclasses import dataclass

from gipl.data.classes import join_classes
from gipl.data.clean import ROUNDING
from gipl.data.finder import Finder
from gipl.data.formats.coco_files import choose_files, is_shot_file
from gipl.data.formats.json_file import LENIENT, ClassName, Pixels, parse_json
from gipl.data.formats.shapes import hull, rotated
from gipl.data.formats.source import Part, Source, left_out
from gipl.data.records import Box, Corners, Dataset, Id, Image, Split, tidy
from gipl.data.splits import SPLITS
from gipl.errors import UserError, first_few, listing
from gipl.terminal import counted


@dataclass(config=LENIENT, slots=True)
class _Image:
    id: Id
    file_name: str
    width: Pixels = 0
    height: Pixels = 0


@dataclass(config=LENIENT, slots=True)
class _Annotation:
    image_id: Id
    category_id: Id
    bbox: Annotated[tuple[float, float, float, float] | None, BeforeValidator(lambda value: value or None)] = None
    segmentation: Any = None
    score: Any = None
    iscrowd: bool | None = None
    ignore: bool | None = None
    difficult: bool | None = None
    attributes: Any = None


@dataclass(config=LENIENT, slots=True)
class _Category:
    id: Id
    name: ClassName
    supercategory: Any = None


@dataclass
class _File:
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] | None = None


_SCHEMA, _POLYGONS = TypeAdapter(_File), TypeAdapter(list[list[float]], config=LENIENT)


def read(source: Source) -> Dataset:
    """Read the splits, and the `K_shot` files that are asked for. Their classes are joined by name."""
    chosen = {name: found for part in source.parts for name, found in choose_files(part, source).items()}
    files = {}
    for name, (path, _) in chosen.items():
        with source.noting_faults():
            files[name] = _parse(path) if path.is_file() else _listing(chosen[name][1].images)
    listed = [[category.name for category in file.categories] for file in files.values()]
    classes, labels = join_classes(listed, source.notes)
    splits = {}
    for name, file in files.items():
        with source.noting_faults():
            splits[name] = _split(*chosen[name], file, labels, name if name in SPLITS else "train", source)
    if not source.parts[0].split:
        taken = {path for path, _ in chosen.values()}
        others = [path for path in source.tree.ending(".json") if path not in taken and not is_shot_file(path)]
        if others and splits.keys() == chosen.keys():
            _account_for(others, {image.path for split in splits.values() for image in split.images}, source)
        if splits.keys() == {"train"}:
            splits["train"] = _with_unlisted(splits["train"], source.parts[0].images)
    return Dataset(source.tree.root, classes, splits)


def _account_for(unread: Sequence[Path], read: Collection[Path], source: Source) -> None:
    """Name the JSON files that are not read. One that labels an image that no split holds is a fault."""
    lost: dict[Path, Path] = {}
    for path in unread:
        with suppress(UserError, OSError):  # it need not be a COCO file
            file = _parse(path)
            labelled = {str(box.image_id) for box in file.annotations or () if box.score is None and _corners(box)}
            for image in (image for image in file.images if str(image.id) in labelled):
                with suppress(UserError):
                    if (found := source.parts[0].images.find(image.file_name, path, None)) not in read:
                        lost[found] = path
    if lost:
        source.faults.append(left_out(len(lost), sorted(set(lost.values())), "a JSON file for each"))
    names = first_few([path.relative_to(source.tree.root) for path in unread])
    source.notes.append(f"Not read: {names}. To choose the files, set dataset.train, dataset.val and dataset.test.")


def _with_unlisted(split: Split, finder: Finder) -> Split:
    """Labelling tools list only the images that have been labelled. The others beside them get predictions too."""
    listed = {image.path for image in split.images}
    folders = {path.parent for path in listed}
    last = max((int(image.id) for image in split.images if str(image.id).isdecimal()), default=0)
    paths = (path for path in finder.images if path.parent in folders and path not in listed)
    more = (
        Image(last + n, path.relative_to(finder.tree.root).as_posix(), path, 0, 0) for n, path in enumerate(paths, 1)
    )
    return replace(split, images=(*split.images, *more))


def _listing(finder: Finder) -> _File:
    """A folder of images without labels."""
    names = sorted(path.relative_to(finder.tree.root).as_posix() for path in finder.images)
    return _File([_Image(number, name) for number, name in enumerate(names, start=1)], [])


def _parse(path: Path) -> _File:
    file = parse_json(path, _SCHEMA, "COCO", "images, annotations and categories")
    used = {str(annotation.category_id) for annotation in file.annotations or ()}
    parents = {tidy(str(category.supercategory)) for category in file.categories}
    file.categories = [  # Roboflow lists the parent of its classes as if it were one
        category
        for category in file.categories
        if not (category.supercategory == "none" and category.name in parents and str(category.id) not in used)
    ]
    _check_unique(path, "image id", [image.id for image in file.images])
    _check_unique(path, "file_name", [image.file_name for image in file.images])
    _check_unique(path, "category id", [category.id for category in file.categories])
    _check_unique(path, "category name", [category.name for category in file.categories])
    return file


def _check_unique(path: Path, what: str, values: Sequence[Any]) -> None:
    repeated = [value for value, count in Counter(map(str, values)).items() if count > 1]
    if repeated:
        raise UserError(f"{path} lists the same {what} twice. Make each one unique:{listing(repeated)}")


def _split(path: Path, part: Part, file: _File, classes: Mapping[str, int], name: str, source: Source) -> Split:
    # Ids are matched as text, because some tools write 7 in one list and "7" in the other.
    labels = {str(category.id): classes[category.name] for category in file.categories}
    boxes: dict[str, list[Box]] = {str(image.id): [] for image in file.images}
    for index, annotation in enumerate(file.annotations or ()):
        for field, value, known in (
            ("image_id", annotation.image_id, boxes),
            ("category_id", annotation.category_id, labels),
        ):
            if str(value) not in known:
                raise UserError(
                    f"{path}: annotations[{index}] has {field} {value!r}, which the file does not list. "
                    "List it, or remove the annotation."
                )
        if not (corners := _corners(annotation)):
            raise UserError(f"{path}: annotations[{index}] has no bbox, nor a valid polygon or mask. Add one.")
        ignore = bool(annotation.iscrowd or annotation.ignore or annotation.difficult)
        boxes[str(annotation.image_id)].append(Box(corners, labels[str(annotation.category_id)], ignore))
    _check_not_corners(path, file)
    images: dict[Path, Image] = {}
    for image in file.images:
        with source.noting_faults():
            found = part.images.find(image.file_name, path, name)
            if found in images:
                raise UserError(
                    f"{path} names {images[found].name} and {image.file_name}, and only {found} is there for both. "
                    "Restore the other, or take it out of the labels."
                )
            images[found] = Image(
                image.id,
                image.file_name,
                found,
                image.width,
                image.height,
                (*boxes[str(image.id)],),
                review="saved" if path.is_file() else "unlabelled",
            )
    if borrowed := sum(part.images.tree.split_of(found) not in (name, None) for found in images if not part.split):
        source.notes.append(f"{path.name} takes {counted(borrowed, 'image')} from the folder of another split.")
    return Split(path, tuple(images.values()), {labels[str(category.id)]: category.id for category in file.categories})


def _corners(annotation: _Annotation) -> Corners | None:
    """Its `bbox` or, where that is absent or all zeros, the box around its `segmentation`."""
    bbox = annotation.bbox
    if (not bbox or not any(bbox)) and (outline := _outline(annotation.segmentation)):
        return outline
    if not bbox:
        return None
    x, y, width, height = bbox
    corners = x, y, round(x + width, 10), round(y + height, 10)  # 0.1 + 0.2 is 0.3 in the other formats
    degrees = annotation.attributes.get("rotation") if isinstance(annotation.attributes, dict) else None
    is_turned = isinstance(degrees, int | float) and math.isfinite(degrees)  # CVAT gives the box before its turn
    return rotated(corners, degrees or 0) if is_turned else corners


def _outline(segmentation: Any) -> Corners | None:
    with suppress(ValueError, TypeError, LookupError, OverflowError):
        if isinstance(segmentation, dict):  # a mask, in run lengths that may be compressed into text
            is_text = isinstance(segmentation["counts"], str)
            if min(segmentation["size"]) < 1:
                return None
            encoded = segmentation if is_text else mask.frPyObjects(segmentation, *segmentation["size"])
            x, y, width, height = mask.toBbox(encoded).tolist()
            return x, y, x + width, y + height
        polygons = _POLYGONS.validate_python(segmentation if isinstance(segmentation[0], list) else [segmentation])
        if not any(len(polygon) % 2 for polygon in polygons):
            return hull([value for polygon in polygons for value in polygon])
    return None


def _check_not_corners(path: Path, file: _File) -> None:
    """Converters often write x1, y1, x2, y2. Then every box fits its image as corners, and many do not as COCO's."""
    sizes, outside = {str(image.id): (image.width, image.height) for image in file.images}, 0
    for annotation in (boxed := [annotation for annotation in file.annotations or () if annotation.bbox]):
        (x, y, third, fourth), (width, height) = annotation.bbox or (0, 0, 0, 0), sizes[str(annotation.image_id)]
        if not (x <= third <= width + ROUNDING and y <= fourth <= height + ROUNDING):
            return
        outside += x + third > 1.1 * width or y + fourth > 1.1 * height
    if outside >= max(3, len(boxed) / 5):
        raise UserError(
            f"{path} seems to give each bbox as x1, y1, x2, y2: read as COCO's x, y, width, height, {outside:,} of its "
            f"{len(boxed):,} boxes leave their image. Convert them."
        )
