"""COCO: a JSON file for each split, and perhaps the few-shot benchmark's `K_shot.json` files."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from gipl.data.finder import Finder
from gipl.data.formats.source import Part, Source
from gipl.data.records import Box, Dataset, Id, Image, Split, tidy
from gipl.data.tree import SPLITS, split_named, within_limit
from gipl.errors import UserError, listing
from gipl.files import read_json

SAMPLE = 20
NAMED_LIKE_COCO = re.compile("coco|annotation|instances|result", re.IGNORECASE)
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
    ignore: bool | None = None  # what converters make of VOC's difficult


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
    chosen = {name: found for part in source.parts for name, found in _choose(part, source).items()}
    files = {}
    for name, (path, _) in chosen.items():
        with source.noting_faults():
            files[name] = _parse(path) if path.is_file() else _listing(chosen[name][1].images)
    classes = tuple(dict.fromkeys(category.name for file in files.values() for category in file.categories))
    splits = {}
    for name, file in files.items():
        with source.noting_faults():
            splits[name] = _split(*chosen[name], file, classes, name if name in SPLITS else "train", source)
    return Dataset(source.tree.root, classes, splits)


def coco_files(paths: Sequence[Path]) -> list[Path]:
    """Those of the largest few that list images and categories, as the JSON files of other tools do not."""
    found = []
    for path in sorted(paths, key=lambda path: -path.stat().st_size)[:SAMPLE]:
        with suppress(UserError):
            if isinstance(content := read_json(within_limit(path)), dict) and {"images", "categories"} <= set(content):
                found.append(path)
    return sorted(found)


def _choose(part: Part, source: Source) -> dict[str, tuple[Path, Part]]:
    """The file of each split, by its own name or its folder's."""
    if part.labels is None:
        return {part.split or "test": (part.images.tree.root, part)}
    named: dict[str | None, list[Path]] = defaultdict(list)
    for path in source.tree.ending(".json") if part.split in (None, "train") else ():
        if shots := re.fullmatch(r"(\d+)[_-]?shots?", path.stem.lower()):
            named[f"{shots[1]}_shot"].append(path)
        elif not part.split:
            named[split_named(path.stem) or source.tree.split_of(path)].append(path)
    if part.split:
        named[part.split] = part.labels.ending(".json") or part.labels.files[:1]
    unnamed = named.pop(None, [])
    if all(name in ("val", "test") for name in named) and not part.split:
        # A file that is named like COCO's but is broken gets its own message, rather than passing for another tool's.
        named["train"] = coco_files(unnamed) or [path for path in unnamed if NAMED_LIKE_COCO.search(path.name)]

    chosen = {}
    shot_files = sorted(str(name) for name in named if name not in SPLITS)
    wanted = [name for name in shot_files if source.shots and re.fullmatch(source.shots, name)]
    if source.shots and not wanted and re.escape(source.shots) == source.shots:
        offered = ", ".join(f"{name}.json" for name in shot_files)
        remedy = f"Set shots to match one of {offered}, or use" if offered else "Use"
        raise UserError(f"shot=file needs {source.shots}.json, which {source.tree.root} lacks. {remedy} shot=instance.")
    for name in (*wanted, *SPLITS):
        paths = named.get(name, [])
        if len(paths) > 1:
            paths = [path for path in paths if path.name.startswith("instances_")] or coco_files(paths)
        if len(paths) > 1:
            key = name if name in SPLITS else "train"
            raise UserError(
                f"Several files could hold the labels of {name}. Name the file of each split, as in "
                f"dataset.{key}=FILE:{listing(paths)}"
            )
        if paths:
            chosen[name] = paths[0], part
    return chosen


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
        x, y, width, height = annotation.bbox
        corners = (x, y, round(x + width, 10), round(y + height, 10))  # 0.1 + 0.2 is 0.3 in the other formats
        ignore = bool(annotation.iscrowd or annotation.ignore)
        boxes[str(annotation.image_id)].append(Box(corners, labels[str(annotation.category_id)], ignore))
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
    return Split(path, tuple(images.values()), {labels[str(category.id)]: category.id for category in file.categories})
