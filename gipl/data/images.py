"""The one image loader, shared by training, prediction and pictures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ExifTags, ImageOps

from gipl.data.records import Image, Images
from gipl.errors import UserError, listing
from gipl.terminal import track

MAX_PIXELS = 500_000_000
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height

PIL.Image.MAX_IMAGE_PIXELS = None  # aerial images pass Pillow's limit, so `_opened` holds ours


@contextmanager
def _opened(path: Path) -> Iterator[PIL.Image.Image]:
    try:
        with PIL.Image.open(path, formats=("JPEG", "PNG", "BMP", "TIFF", "WEBP")) as file:
            if file.width * file.height > MAX_PIXELS:
                raise UserError(f"{path} has over {MAX_PIXELS:,} pixels. Cut it into smaller images.")
            yield file
    except FileNotFoundError as error:
        raise UserError(f"{path} is missing. Restore it, or take it out of the labels.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from error


def _is_turned(file: PIL.Image.Image) -> bool:
    # The base class reads only the header, where PNG's own method would decode the pixels.
    turned = PIL.Image.Image.getexif(file).get(ExifTags.Base.Orientation) in QUARTER_TURNS
    return turned and file.format != "TIFF"  # Pillow turns a TIFF by itself


def image_size(path: Path, declared: tuple[int, int] = (0, 0)) -> tuple[int, int]:
    """The size in which boxes are measured: upright by EXIF, unless the labels declare the stored orientation."""
    with _opened(path) as file:
        stored = file.size
        upright = (file.height, file.width) if _is_turned(file) else stored
    if 0 in declared:
        return upright
    if declared not in (upright, stored):
        raise UserError(
            f"{path} is {upright[0]} x {upright[1]} px, but its labels say {declared[0]} x {declared[1]}. "
            "Use the image that was labelled, or correct the size."
        )
    return declared


def load_image(image: Image) -> PIL.Image.Image:
    """8-bit RGB. Deeper images are stretched from their darkest to their brightest value; transparency is white."""
    with _opened(image.path) as file:
        labelled_as_stored = _is_turned(file) and file.size == (image.width, image.height) != file.size[::-1]
        picture = file.copy() if labelled_as_stored else ImageOps.exif_transpose(file)
    if picture.mode.startswith(("I", "F")):
        values = np.array(picture, dtype=np.float32)
        finite = np.isfinite(values)
        values[~finite] = values[finite].min() if finite.any() else 0
        values -= values.min()
        picture = PIL.Image.fromarray((values * (255 / (values.max() or 1))).round().astype(np.uint8))
    if picture.has_transparency_data:
        picture = PIL.Image.alpha_composite(PIL.Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def check_images(images: Sequence[Image]) -> None:
    """Decode every image once, so that a truncated one stops the run before it trains."""
    faults = []
    for image in track(images, "Checking images"):
        try:
            load_image(image)
        except UserError as error:
            faults.append(error)
    raise_faults(faults)


def raise_faults(faults: Sequence[UserError]) -> None:
    if len(faults) == 1:
        raise faults[0]
    if faults:
        raise UserError(f"{len(faults)} images cannot be used:{listing(faults)}")


def find_images(source: Path, skip: Path) -> Images:
    """One image, or those in and below a folder but outside `skip`, numbered from 1 in file-name order."""
    if not source.exists():
        raise UserError(f"{source} does not exist. Give an image, or a folder of images.")
    paths = {source.name: source}
    if source.is_dir():
        paths = {
            path.relative_to(source).as_posix(): path
            for path in source.rglob("*")
            if path.suffix.lower() in SUFFIXES
            and not any(part.startswith(".") for part in path.relative_to(source).parts)
            and not path.is_dir()
            and not path.parent.resolve().is_relative_to(skip.resolve())
        }
    if not paths:
        raise UserError(f"{source} holds no images. These endings are read: {' '.join(SUFFIXES)}.")
    images, faults = [], []
    for number, name in enumerate(sorted(paths), start=1):
        try:
            images.append(Image(number, name, paths[name], *image_size(paths[name])))
        except UserError as error:
            faults.append(error)
    raise_faults(faults)
    return tuple(images)
