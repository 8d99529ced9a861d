"""TIFF files, which Pillow reads only in their plainest layouts. GeoTIFFs have more bands, more bits and no-data."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PHOTOMETRIC, TiffFile, TiffPage

GDAL_METADATA, GDAL_NODATA, ORIENTATION = 42112, 42113, 274
COLOUR_OF_BAND = re.compile(r'sample="(\d+)"[^>]*role="(?:colorinterp|description)"[^>]*>(red|green|blue)<', re.I)
NOT_A_PAGE = FILETYPE.REDUCEDIMAGE | FILETYPE.MASK  # an overview or a mask of another page
MOST_BANDS_IN_A_STACK = 16
OPAQUE_SHARE = 0.25  # of the visible pixels, in a band of real transparency


class Layout(NamedTuple):
    width: int  # as stored, before any turn
    height: int
    bands: int
    bits: int
    pages: int
    orientation: int  # EXIF's number
    for_pillow: bool  # a palette, CMYK, under 8 bits or plain JPEG, which Pillow turns into colours


class Raster(NamedTuple):
    colour: np.ndarray  # height x width x 1 or 3
    alpha: np.ndarray | None = None
    nodata: float | None = None
    premultiplied: bool = False  # whether the colours have been multiplied by alpha


def read_layout(path: Path) -> Layout:
    with TiffFile(path) as file:
        page, stack = file.pages.first, _stack_shape(file)
        height, width, bands = stack or (page.imagelength, page.imagewidth, page.samplesperpixel)
        pages = 1 if stack else sum(not getattr(one, "subfiletype", 0) & NOT_A_PAGE for one in file.pages)
        is_raw = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK) or (
            page.photometric == PHOTOMETRIC.MINISWHITE and page.bitspersample > 8
        )
        is_plain_jpeg = page.compression == COMPRESSION.JPEG and not page.extrasamples and page.bitspersample == 8
        for_pillow = not is_raw or page.bitspersample < 8 or is_plain_jpeg
        orientation = int(page.tags.valueof(ORIENTATION, 1))
        return Layout(width, height, bands, page.bitspersample, pages, orientation, for_pillow)


def _stack_shape(file: TiffFile) -> tuple[int, int, int] | None:
    """The shape of a height x width x bands array that tifffile or scikit-image saved with a page for each row."""
    if file.is_shaped and file.series[0].axes == "QYX":
        height, width, bands = file.series[0].shape
        if bands <= MOST_BANDS_IN_A_STACK < min(height, width):
            return height, width, bands
    return None


def read_raster(path: Path) -> Raster:
    """The first page's colour bands: those that GDAL calls red, green and blue, or the first three, or the first."""
    with TiffFile(path) as file:
        page = file.pages.first
        if _stack_shape(file):
            pixels = file.asarray()
        else:
            planes = page.asarray().reshape(page.shaped)[:, 0]  # separate bands x height x width x interleaved bands
            pixels = np.moveaxis(planes[..., 0], 0, -1) if len(planes) > 1 else planes[0]
        alpha = _transparency(page, pixels)
        nodata = float(page.tags[GDAL_NODATA].value.replace(",", ".")) if GDAL_NODATA in page.tags else None
        named = {name.lower(): int(band) for band, name in COLOUR_OF_BAND.findall(page.tags.valueof(GDAL_METADATA, ""))}
    if len(named) == 3:
        colour = pixels[..., [named["red"], named["green"], named["blue"]]]
    else:
        colour = pixels[..., : 3 if pixels.shape[2] - (alpha is not None) >= 3 else 1]
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colour, nodata = -colour if colour.dtype.kind == "f" else ~colour, None
    return Raster(colour, alpha, nodata, EXTRASAMPLE.ASSOCALPHA in page.extrasamples)


def _transparency(page: TiffPage, pixels: np.ndarray) -> np.ndarray | None:
    """The alpha band in 8 bits, if it is one.

    Aerial files often tag near-infrared as alpha. Real transparency has many fully opaque pixels, and infrared few.
    """
    kinds = [kind in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA) for kind in page.extrasamples]
    if not any(kinds):
        return None
    band = pixels[..., kinds.index(True) - len(kinds)]
    brightest = band.max()
    opaque = 1 if band.dtype.kind == "f" and brightest <= 1 else 255 if brightest <= 255 else 2**page.bitspersample - 1
    if np.count_nonzero(band == opaque) < OPAQUE_SHARE * np.count_nonzero(band):
        return None
    return band if band.dtype == np.uint8 else (band * np.float32(255 / opaque)).round().clip(0, 255).astype(np.uint8)
