"""COCO: `annotations/{train,val,test,K_shot}.json`, with the images in one folder or a folder per split."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from gipl.data.records import Box, Dataset, Id, Image, Split, tidy
from gipl.errors import UserError, listing
from gipl.files import read_json

SPLITS = ("train", "val", "test")
LAYOUT = "annotations/train.json (or K_shot.json) and annotations/test.json, with images in train/ and test/ or images/"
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


@dataclass(config=LENIENT, slots=True)
class _Category:
    id: Id
    name: Annotated[str, AfterValidator(tidy), Field(min_length=1)]


@dataclass
class _File:
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] | None = None


def read(root: Path, shot_file: str | None) -> Dataset:
    """Read the splits, and the one `K_shot` file that is asked for. Their classes are joined by name."""
    paths = {name: root / "annotations" / f"{name}.json" for name in filter(None, (shot_file, *SPLITS))}
    files = {name: _parse(path) for name, path in paths.items() if path.is_file()}
    if not files:
        found = sorted(entry.name for entry in root.iterdir()) or ["nothing"]
        raise UserError(f"{root} is not a COCO dataset: it needs {LAYOUT}. It holds:{listing(found, 10)}")
    if shot_file and shot_file not in files:
        offered = sorted(path.name for path in (root / "annotations").glob("*_shot.json"))
        remedy = f"Set shots to match one of {', '.join(offered)}, or use" if offered else "Use"
        raise UserError(f"shot=file needs {paths[shot_file]}, which does not exist. {remedy} shot=instance.")
    classes = tuple(dict.fromkeys(category.name for file in files.values() for category in file.categories))
    splits = {
        name: _split(paths[name], file, classes, _image_folders(root, "train" if name == shot_file else name))
        for name, file in files.items()
    }
    return Dataset(root, classes, splits)


def _image_folders(root: Path, split: str) -> list[Path]:
    return [folder for folder in (root / split, root / "images" / split, root / "images", root) if folder.is_dir()]


def _parse(path: Path) -> _File:
    try:
        file = TypeAdapter(_File).validate_python(read_json(path))
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"][:3]).strip(".")
        if not where:
            raise UserError(f"{path} is not a COCO file, with images, annotations and categories.") from error
        raise UserError(f"{path} is not valid COCO at {where}: {first['msg']}. Correct it there.") from error
    _check_unique(path, "image id", [image.id for image in file.images])
    _check_unique(path, "file_name", [image.file_name for image in file.images])
    _check_unique(path, "category id", [category.id for category in file.categories])
    _check_unique(path, "category name", [category.name for category in file.categories])
    return file


def _check_unique(path: Path, what: str, values: Sequence[Any]) -> None:
    repeated = [value for value, count in Counter(map(str, values)).items() if count > 1]
    if repeated:
        raise UserError(f"{path} lists the same {what} twice. Make each one unique:{listing(repeated)}")


def _split(path: Path, file: _File, classes: Sequence[str], folders: Sequence[Path]) -> Split:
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
        box = Box((x, y, x + width, y + height), labels[str(annotation.category_id)], bool(annotation.iscrowd))
        boxes[str(annotation.image_id)].append(box)
    images = tuple(
        Image(
            image.id,
            image.file_name,
            _locate(image.file_name, folders),
            image.width,
            image.height,
            tuple(boxes[str(image.id)]),
        )
        for image in file.images
    )
    return Split(path, images, {labels[str(category.id)]: category.id for category in file.categories})


def _locate(file_name: str, folders: Sequence[Path]) -> Path:
    """The first place that has the image, or else the first place where it should have been."""
    places = [folder / file_name.replace("\\", "/") for folder in folders]
    return next((place for place in places if place.is_file()), places[0])
