"""The one image loader, shared by training, prediction and pictures."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ExifTags, ImageOps

from gipl.data.records import Image, Images
from gipl.errors import UserError, raise_faults
from gipl.terminal import track

MAX_PIXELS = 500_000_000
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
STRIP = 512  # rows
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


def with_sizes(images: Iterable[Image], faults: list[UserError]) -> Iterator[Image]:
    for image in images:
        try:
            width, height = image_size(image.path, (image.width, image.height))
        except UserError as error:
            faults.append(error)
        else:
            yield replace(image, width=width, height=height)


def load_image(image: Image) -> PIL.Image.Image:
    """8-bit RGB. Deeper images are stretched from their darkest to their brightest value; transparency is white.

    One copy of an aerial image can take gigabytes, so none is made that can be avoided.
    """
    with _opened(image.path) as picture:
        labelled_as_stored = _is_turned(picture) and picture.size == (image.width, image.height) != picture.size[::-1]
        picture.load()
        if not labelled_as_stored:
            ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith(("I", "F")):
        picture = _stretched(picture)
    if picture.has_transparency_data:
        picture = picture if picture.mode == "RGBA" else picture.convert("RGBA")
        white = PIL.Image.new("RGB", picture.size, "white")
        white.paste(picture, mask=picture)
        return white
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _stretched(picture: PIL.Image.Image) -> PIL.Image.Image:
    def strips() -> Iterator[tuple[int, np.ndarray]]:
        for top in range(0, picture.height, STRIP):
            strip = picture.crop((0, top, picture.width, min(top + STRIP, picture.height)))
            yield top, np.array(strip, dtype=np.float32)

    ranges = [(found.min(), found.max()) for _, values in strips() if (found := values[np.isfinite(values)]).size]
    low, high = (np.min(ranges), np.max(ranges)) if ranges else (0, 0)
    grey = PIL.Image.new("L", picture.size)
    for top, values in strips():
        values = (np.where(np.isfinite(values), values, low) - low) * (255 / ((high - low) or 1))
        grey.paste(PIL.Image.fromarray(values.round().astype(np.uint8)), (0, top))
    return grey


def undecodable(images: Sequence[Image]) -> dict[Path, UserError]:
    """Decode every image once: only that finds a truncated one."""
    faults = {}
    for image in track(images, "Checking images"):
        try:
            with _opened(image.path) as file:
                file.load()
        except UserError as error:
            faults[image.path] = error
    return faults


def check_images(images: Sequence[Image]) -> None:
    raise_faults(list(undecodable(images).values()))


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
    faults: list[UserError] = []
    named = (Image(number, name, paths[name], 0, 0) for number, name in enumerate(sorted(paths), start=1))
    images = tuple(with_sizes(named, faults))
    raise_faults(faults)
    return images
