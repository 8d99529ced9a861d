"""COCO: a JSON file for each split, and perhaps the few-shot benchmark's `K_shot.json` files."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from gipl.data.finder import Finder
from gipl.data.formats.coco_files import choose_files
from gipl.data.formats.source import Part, Source
from gipl.data.records import Box, Corners, Dataset, Id, Image, Split, tidy
from gipl.data.tree import SPLITS, within_limit
from gipl.errors import UserError, listing
from gipl.files import read_json
from gipl.terminal import counted

LENIENT = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)
Pixels = Annotated[int, BeforeValidator(lambda value: value or 0)]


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
    bbox: tuple[float, float, float, float]
    iscrowd: bool | None = None
    ignore: bool | None = None
    difficult: bool | None = None
    attributes: Any = None


@dataclass(config=LENIENT, slots=True)
class _Category:
    id: Id
    name: Annotated[str, AfterValidator(tidy), Field(min_length=1)]
    supercategory: Any = None


@dataclass
class _File:
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] | None = None


def read(source: Source) -> Dataset:
    """Read the splits, and the `K_shot` files that are asked for. Their classes are joined by name."""
    chosen = {name: found for part in source.parts for name, found in choose_files(part, source).items()}
    files = {}
    for name, (path, _) in chosen.items():
        with source.noting_faults():
            files[name] = _parse(path) if path.is_file() else _listing(chosen[name][1].images)
    classes = tuple(dict.fromkeys(category.name for file in files.values() for category in file.categories))
    splits = {}
    for name, file in files.items():
        with source.noting_faults():
            splits[name] = _split(*chosen[name], file, classes, name if name in SPLITS else "train", source)
    if not source.parts[0].split:
        taken = {path for path, _ in chosen.values()}
        if others := [path for path in source.tree.ending(".json") if path not in taken and "shot" not in path.stem]:
            names = ", ".join(str(path.relative_to(source.tree.root)) for path in others[:5]) + ", ..." * (
                len(others) > 5
            )
            source.notes.append(
                f"Not read: {names}. To choose the files, set dataset.train, dataset.val and dataset.test."
            )
        if splits.keys() == {"train"}:
            splits["train"] = _with_unlisted(splits["train"], source.parts[0].images)
    return Dataset(source.tree.root, classes, splits)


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
    try:
        file = TypeAdapter(_File).validate_python(read_json(within_limit(path)))
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"][:3]).strip(".")
        if not where:
            raise UserError(f"{path} is not a COCO file, with images, annotations and categories.") from error
        raise UserError(f"{path} is not valid COCO at {where}: {first['msg']}. Correct it there.") from error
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


def _split(path: Path, part: Part, file: _File, classes: Sequence[str], name: str, source: Source) -> Split:
    # Ids are matched as text, because some tools write 7 in one list and "7" in the other.
    labels = {str(category.id): classes.index(category.name) for category in file.categories}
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
        ignore = bool(annotation.iscrowd or annotation.ignore or annotation.difficult)
        boxes[str(annotation.image_id)].append(Box(_corners(annotation), labels[str(annotation.category_id)], ignore))
    images: dict[Path, Image] = {}
    for image in file.images:
        with source.noting_faults():
            found = part.images.find(image.file_name, path, name)
            if found in images:
                raise UserError(
                    f"{path} names {images[found].name} and {image.file_name}, and only {found} is there for both. "
                    "Restore the other, or take it out of the labels."
                )
            images[found] = Image(image.id, image.file_name, found, image.width, image.height, (*boxes[str(image.id)],))
    if borrowed := sum(part.images.tree.split_of(found) not in (name, None) for found in images if not part.split):
        source.notes.append(f"{path.name} takes {counted(borrowed, 'image')} from the folder of another split.")
    return Split(path, tuple(images.values()), {labels[str(category.id)]: category.id for category in file.categories})


def _corners(annotation: _Annotation) -> Corners:
    x, y, width, height = annotation.bbox
    degrees = annotation.attributes.get("rotation") if isinstance(annotation.attributes, dict) else None
    if degrees and isinstance(degrees, int | float) and math.isfinite(degrees):  # CVAT gives the box before its turn
        cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
        across, down = width * cos + height * sin, width * sin + height * cos
        x, y, width, height = round(x + (width - across) / 2, 6), round(y + (height - down) / 2, 6), across, down
    return x, y, round(x + width, 10), round(y + height, 10)  # 0.1 + 0.2 is 0.3 in the other formats
