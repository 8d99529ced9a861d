"""The one image reader, shared by training, prediction and pictures. It turns any depth and layout into 8-bit RGB."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from pi_heif import register_heif_opener
from PIL import ExifTags, ImageOps

from gipl.data.records import Image
from gipl.data.stretch import stretch
from gipl.data.tiff import Raster, read_layout, read_raster
from gipl.errors import UserError, first_line
from gipl.terminal import progress

MANY_IMAGES, HEADER_THREADS, SHARE = 2000, 8, 50
MAX_PIXELS = 500_000_000
MAX_BYTES = 4_000_000_000  # of all its bands, once decoded
COMMON_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")  # which every labelling tool opens
SUFFIXES = (*COMMON_SUFFIXES, ".jfif", ".jpe", ".gif", ".avif", ".heic", ".heif")
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "AVIF", "HEIF")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height

register_heif_opener()


class Header(NamedTuple):
    """An image file's metadata, which can be read without decoding its pixels."""

    size: tuple[int, int]  # upright
    stored_size: tuple[int, int]  # before the turn that EXIF asks for, where a labelling tool may have ignored that
    orientation: int
    bits: int
    bands: int
    pages: int  # or frames; only the first is read
    decoder: str  # pillow, tiff or png


class _PillowLimitLifted:
    """Aerial images exceed Pillow's limit on pixels, so it is lifted while any thread reads one. `MAX_PIXELS` holds."""

    def __init__(self) -> None:
        self.lock, self.readers, self.limit = threading.Lock(), 0, PIL.Image.MAX_IMAGE_PIXELS

    def __enter__(self) -> None:
        with self.lock:
            if not self.readers:
                self.limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None
            self.readers += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.readers -= 1
            if not self.readers:
                PIL.Image.MAX_IMAGE_PIXELS = self.limit


without_pillows_limit = _PillowLimitLifted()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with without_pillows_limit:
            yield
    except FileNotFoundError as error:
        raise UserError(f"{path} is missing. Restore it, or take it out of the labels.") from error
    except Exception as error:  # on a damaged file, each codec raises errors of its own
        raise UserError(f"{path} cannot be read as an image ({first_line(error)}). Replace or remove it.") from error


def read_header(path: Path) -> Header:
    with _reading(path), path.open("rb") as file:
        header = _tiff_header(path) if file.read(4) in TIFF_STARTS else _pillow_header(path)
    pixels = header.size[0] * header.size[1]
    if pixels > MAX_PIXELS:
        raise UserError(f"{path} has over {MAX_PIXELS:,} pixels. Cut it into smaller images.")
    if pixels * header.bands * header.bits / 8 > MAX_BYTES:
        raise UserError(f"{path} decodes to over {MAX_BYTES:,} bytes. Cut it up, or keep only three of its bands.")
    return header


def _upright(width: int, height: int, orientation: int) -> tuple[int, int]:
    return (height, width) if orientation in QUARTER_TURNS else (width, height)


def _tiff_header(path: Path) -> Header:
    width, height, bands, bits, pages, orientation, for_pillow = read_layout(path)
    size = _upright(width, height, orientation)  # every reader turns a TIFF, so its labels are upright too
    return Header(size, size, orientation, bits, bands, pages, "pillow" if for_pillow else "tiff")


def _pillow_header(path: Path) -> Header:
    with PIL.Image.open(path, formats=FORMATS) as file:
        # The base class reads only the header, where PNG's own method would decode the pixels.
        orientation = PIL.Image.Image.getexif(file).get(ExifTags.Base.Orientation, 1)
        is_deep = file.format == "PNG" and ";16" in str(file.tile[0].args)  # Pillow would keep only the high byte
        pages = 1 if file.format == "MPO" else getattr(file, "n_frames", 1)  # a phone's JPEG holds its own depth map
        bits, decoder = (16, "png") if is_deep else (8, "pillow")
        return Header(
            _upright(*file.size, orientation), file.size, orientation, bits, len(file.getbands()), pages, decoder
        )


def image_size(path: Path, declared: tuple[int, int] = (0, 0)) -> tuple[int, int]:
    """The size in which boxes are measured: upright by EXIF, unless the labels declare the stored orientation."""
    upright, stored = read_header(path)[:2]
    if 0 in declared:
        return upright
    if declared not in (upright, stored):
        raise UserError(
            f"{path} is {upright[0]} x {upright[1]} px, but its labels say {declared[0]} x {declared[1]}. "
            "Use the image that was labelled, or correct the size."
        )
    return declared


def with_sizes(images: Iterable[Image], faults: list[UserError]) -> Iterator[Image]:
    """Many files are opened several at a time, since on a cluster each waits for a file server."""
    listed = list(images)
    is_many, threads = len(listed) >= MANY_IMAGES, ThreadPoolExecutor(HEADER_THREADS)
    try:
        shares = (listed[start : start + SHARE] for start in range(0, len(listed), SHARE))
        with progress("Reading image sizes", len(listed)) if is_many else nullcontext(lambda: None) as advance:
            for outcome in chain.from_iterable((threads.map if is_many else map)(_sized, shares)):
                if isinstance(outcome, UserError):
                    faults.append(outcome)
                else:
                    yield outcome
                advance()
    finally:
        threads.shutdown(cancel_futures=True)  # or Ctrl-C would wait for all of them


def _sized(images: list[Image]) -> list[Image | UserError]:
    outcomes: list[Image | UserError] = []
    for image in images:
        try:
            width, height = image_size(image.path, (image.width, image.height))
            outcomes.append(replace(image, width=width, height=height))
        except UserError as error:
            outcomes.append(error)
    return outcomes


def load_image(image: Image) -> PIL.Image.Image:
    """8-bit RGB. Deeper images are stretched, and transparency is white.

    One copy of an aerial image can take gigabytes, so none is made that can be avoided.
    """
    header = read_header(image.path)
    with _reading(image.path):
        if header.decoder == "pillow":
            picture = _decoded_by_pillow(image.path)
        else:
            picture = _as_picture(read_raster(image.path) if header.decoder == "tiff" else _deep_png(image.path))
            picture.getexif()[ExifTags.Base.Orientation] = header.orientation
        labelled_as_stored = header.stored_size != header.size and (image.width, image.height) == header.stored_size
        if not labelled_as_stored:
            ImageOps.exif_transpose(picture, in_place=True)
        return _on_white(picture)


def as_rgb(given: PIL.Image.Image | np.ndarray) -> PIL.Image.Image:
    """An image in memory, read by the same rules as a file. The caller's own is not changed."""
    if isinstance(given, PIL.Image.Image):
        given = ImageOps.exif_transpose(given)
        if not given.mode.startswith(("I", "F")):
            return _on_white(given)
    pixels = np.asarray(given)
    bands = pixels.shape[2] if pixels.ndim == 3 else 1 if pixels.ndim == 2 else None
    allowed = (1, 3, 4) if pixels.dtype == np.uint8 else (1, 3) if pixels.dtype.kind in "uif" else ()
    if bands not in allowed or not pixels.size:
        raise UserError(f"An array of {pixels.dtype} and shape {pixels.shape} is no image. Give height x width x 3.")
    return _on_white(_as_picture(Raster(np.atleast_3d(pixels))))


def _decoded_by_pillow(path: Path) -> PIL.Image.Image:
    # Given a path, Pillow maps an uncompressed file into memory, and then garbles a TIFF that has to be turned.
    with path.open("rb") as file:
        picture = PIL.Image.open(file, formats=FORMATS)
        picture.load()
        picture.getexif()  # while the file is open
    return picture


def _deep_png(path: Path) -> Raster:
    from imagecodecs import png_decode

    pixels = np.atleast_3d(png_decode(path.read_bytes()))
    if pixels.shape[2] in (2, 4):
        return Raster(pixels[..., :-1], (pixels[..., -1] >> 8).astype(np.uint8))
    return Raster(pixels)


def _as_picture(raster: Raster) -> PIL.Image.Image:
    colour = raster.colour if raster.colour.dtype == np.uint8 else stretch(raster.colour, raster.nodata)
    picture = PIL.Image.fromarray(colour[..., 0] if colour.shape[2] == 1 else colour)
    if raster.alpha is None:
        return picture
    if raster.premultiplied:
        bands = (*picture.convert("RGB").split(), PIL.Image.fromarray(raster.alpha))
        return PIL.Image.merge("RGBa", bands).convert("RGBA")
    picture.putalpha(PIL.Image.fromarray(raster.alpha))
    return picture


def _on_white(picture: PIL.Image.Image) -> PIL.Image.Image:
    if picture.has_transparency_data:
        picture = picture if picture.mode == "RGBA" else picture.convert("RGBA")
        white = PIL.Image.new("RGB", picture.size, "white")
        white.paste(picture, mask=picture)
        return white
    return picture if picture.mode == "RGB" else picture.convert("RGB")
