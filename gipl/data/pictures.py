"""Boxes drawn on images, for a person to check."""

import colorsys
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import PIL.Image
from PIL import ImageDraw

from gipl.data.fonts import text_and_font
from gipl.data.images import load_image
from gipl.data.records import Box, Image, Images
from gipl.files import atomic_write

SHEET_WIDTH = 1920
SHEET_IMAGES = 24
PICTURE_SIDE = 1920
LEGEND_HEIGHT = 36
BACKGROUND = (24, 24, 24)
GIVEN, DOUBTFUL = (255, 255, 255), (200, 200, 200)

Colours = Callable[[int], tuple[int, ...]]  # for each label


def class_colour(label: int) -> tuple[int, ...]:
    hue = (0.33 + label * 0.618) % 1  # golden-ratio steps keep neighbouring classes apart
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.8, 1))


def _shown(name: str) -> str:
    """A long name loses its middle, since names often differ only at their ends."""
    return name if len(name) <= 60 else f"{name[:35]}…{name[-24:]}"


def _outline(draw: ImageDraw.ImageDraw, corners: Sequence[float], box: Box, frames: bool, colour: Colours) -> None:
    if box.ignore:
        draw.rectangle(corners, outline="black", width=3)
        draw.rectangle(corners, outline=DOUBTFUL, width=1)
        return
    if frames and box.source == "given":
        left, top, right, bottom = corners
        draw.rectangle((left - 5, top - 5, right + 5, bottom + 5), outline="black", width=6)
        draw.rectangle((left - 4, top - 4, right + 4, bottom + 4), outline=GIVEN, width=4)
    draw.rectangle(corners, outline=colour(box.label), width=2)


def _drawn(
    image: Image,
    size: tuple[int, int],
    frames: bool,
    captions: Sequence[str] | None = None,
    colour: Colours = class_colour,
) -> PIL.Image.Image:
    scale = min(size[0] / image.width, size[1] / image.height)
    picture = load_image(image).resize((math.ceil(image.width * scale), math.ceil(image.height * scale)))
    draw = ImageDraw.Draw(picture)
    for box in sorted(image.boxes, key=lambda box: (not box.ignore, box.source == "given", box.score or 0)):
        corners = [value * scale for value in box.xyxy]
        _outline(draw, corners, box, frames, colour)
        if captions:
            name, font = text_and_font(_shown(captions[box.label]), 12)
            place, text = (corners[0], max(0, corners[1] - 15)), f"{name} {box.score:.2f}"
            draw.text(place, text, class_colour(box.label), font, stroke_width=2, stroke_fill="black")
    return picture


def _legend(images: Images, classes: Sequence[str], title: str, frames: bool, colour: Colours) -> PIL.Image.Image:
    boxes = [box for image in images for box in image.boxes]
    corners = (0.0, 0.0, 1.0, 1.0)
    labels = sorted({box.label for box in boxes})
    entries = [(Box(corners, label, source="pseudo"), classes[label]) for label in labels]
    if frames and any(box.source == "given" for box in boxes):
        entries.append((Box(corners, labels[0]), "white frame: given. No frame: found by the model"))
    if any(box.ignore for box in boxes):
        entries.append((Box(corners, 0, ignore=True), "left out of the loss"))

    legend = PIL.Image.new("RGB", (SHEET_WIDTH, LEGEND_HEIGHT * (len(entries) + 1)), BACKGROUND)
    draw = ImageDraw.Draw(legend)
    title, font = text_and_font(title, 18)
    draw.text((8, 8), title, "white", font)
    x, y = 14.0, LEGEND_HEIGHT
    for sample, text in entries:
        text, font = text_and_font(_shown(text), 18)
        width = font.getlength(text) + 64
        if x + width > SHEET_WIDTH:
            x, y = 14.0, y + LEGEND_HEIGHT
        _outline(draw, (x, y + 8, x + 22, y + 26), sample, frames, colour)
        draw.text((x + 34, y + 6), text, "white", font)
        x += width
    return legend.crop((0, 0, SHEET_WIDTH, y + LEGEND_HEIGHT))


def save_sheet(
    path: Path,
    images: Images,
    classes: Sequence[str],
    title: str,
    frames: bool = True,
    captions: Sequence[str] = (),
    colour: Colours = class_colour,
) -> None:
    """One picture of up to `SHEET_IMAGES` images, spread evenly over those given, with a legend.

    `frames` sets given boxes apart from a model's. `captions` are for the images that are shown.
    """
    count = min(len(images), SHEET_IMAGES)
    shown = tuple(images[index * len(images) // count] for index in range(count))
    title = title if count == len(images) else f"{title} ({count} of {len(images)} images)"
    legend = _legend(shown, classes, title, frames, colour)
    columns = 1 if count == 1 else 2 if count <= 6 else 3
    cell = SHEET_WIDTH // columns
    tiles = [_drawn(image, (cell - 4, min(cell, 1080)), frames, colour=colour) for image in shown]
    for tile, caption in zip(tiles, captions, strict=False):
        caption, font = text_and_font(caption, 20)
        ImageDraw.Draw(tile).text((6, 4), caption, "white", font, stroke_width=3, stroke_fill="black")
    rows = [tiles[start : start + columns] for start in range(0, count, columns)]
    heights = [max(tile.height for tile in row) + 4 for row in rows]
    sheet = PIL.Image.new("RGB", (SHEET_WIDTH, legend.height + sum(heights)), BACKGROUND)
    sheet.paste(legend)
    for index, row in enumerate(rows):
        for column, tile in enumerate(row):
            sheet.paste(tile, (column * cell + 2, legend.height + sum(heights[:index])))
    _save(path, sheet)


def save_picture(path: Path, image: Image, classes: Sequence[str]) -> None:
    """One image with its detections, each captioned with its class and score."""
    side = min(PICTURE_SIDE, max(image.width, image.height, 640))
    _save(path, _drawn(image, (side, side), False, classes))


def _save(path: Path, picture: PIL.Image.Image) -> None:
    with atomic_write(path) as draft:
        picture.save(draft, "JPEG", quality=88, subsampling=0)
