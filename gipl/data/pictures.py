"""Boxes drawn on images, for a person to check."""

import colorsys
import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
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
ROW_HEIGHT, NAME_HEIGHT, GAP, CAPTION_HEIGHT = 480, 28, 4, 15
MAX_REGIONS = 10  # of the regions that the loss ignores, an image shows the likeliest
MAX_CAPTIONS = 300
GIVEN, DOUBTFUL = (255, 255, 255), (220, 220, 220, 150)

Colours = Callable[[int], tuple[int, ...]]  # for each label


def class_colour(label: int) -> tuple[int, ...]:
    hue = (0.33 + label * 0.618) % 1  # golden-ratio steps keep neighbouring classes apart
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.8, 1))


def _shown(name: str) -> str:
    """A long name loses its middle, since names often differ only at their ends."""
    return name if len(name) <= 60 else f"{name[:35]}…{name[-24:]}"


def _outline(draw: ImageDraw.ImageDraw, corners: Sequence[float], box: Box, frames: bool, colour: Colours) -> None:
    if box.ignore:
        draw.rectangle(corners, outline=DOUBTFUL, width=1)
        return
    if frames and box.source == "given":
        left, top, right, bottom = corners
        draw.rectangle((left - 5, top - 5, right + 5, bottom + 5), outline="black", width=6)
        draw.rectangle((left - 4, top - 4, right + 4, bottom + 4), outline=GIVEN, width=4)
    draw.rectangle(corners, outline=colour(box.label), width=2)


def _drawn(image: Image, scale: float, frames: bool, colour: Colours = class_colour) -> PIL.Image.Image:
    picture = load_image(image).resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    draw = ImageDraw.Draw(picture, "RGBA")
    regions = sorted(image.ignored, key=lambda box: -(box.score or math.inf))
    shown = [box for rank, box in enumerate(regions) if rank < MAX_REGIONS or box.source != "pseudo"]
    for box in (*shown, *sorted(image.objects, key=lambda box: (box.source == "given", box.score or 0))):
        _outline(draw, [value * scale for value in box.xyxy], box, frames, colour)
    return picture


def _caption_boxes(picture: PIL.Image.Image, image: Image, classes: Sequence[str]) -> None:
    """Best first, each box gets its class and score, or only its score, where that covers no other box or caption."""
    draw, scale = ImageDraw.Draw(picture), picture.width / image.width
    boxes = np.array([box.xyxy for box in image.boxes]).reshape(-1, 4) * scale
    # A caption may lie on a much larger box, of which it hides little.
    taken, areas = list[Sequence[float]](), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    for at, box in list(enumerate(image.boxes))[:MAX_CAPTIONS]:
        name, font = text_and_font(_shown(classes[box.label]), 12)
        for text in (f"{name} {box.score:.2f}", f"{box.score:.2f}"):
            width = font.getlength(text)
            left, top = max(0, min(boxes[at, 0], picture.width - width)), max(0, boxes[at, 1] - CAPTION_HEIGHT)
            place = (left, top, left + width, top + CAPTION_HEIGHT - 1)
            others = np.array([*boxes[areas < 10 * width * CAPTION_HEIGHT], *taken]).reshape(-1, 4)
            if not ((others[:, :2] < place[2:]) & (others[:, 2:] > place[:2])).all(axis=1).any():
                draw.text(place[:2], text, class_colour(box.label), font, stroke_width=2, stroke_fill="black")
                taken.append(place)
                break


def _legend(
    images: Images, classes: Sequence[str], title: str, frames: bool, colour: Colours, width: int = SHEET_WIDTH
) -> PIL.Image.Image:
    boxes = [box for image in images for box in image.boxes]
    corners = (0.0, 0.0, 1.0, 1.0)
    labels = sorted({box.label for box in boxes})
    entries = [(Box(corners, label, source="pseudo"), classes[label]) for label in labels]
    if frames and any(box.source == "given" for box in boxes):
        entries.append((Box(corners, labels[0]), "white frame: given. No frame: found by the model"))
    if any(box.ignore for box in boxes):
        entries.append((Box(corners, 0, ignore=True), f"left out of the loss (up to {MAX_REGIONS} in an image)"))

    legend = PIL.Image.new("RGB", (width, LEGEND_HEIGHT * (len(entries) + 1)), BACKGROUND)
    draw = ImageDraw.Draw(legend, "RGBA")
    title, font = text_and_font(title, 18)
    draw.text((8, 8), title, "white", font)
    x, y = 14.0, LEGEND_HEIGHT
    for sample, text in entries:
        text, font = text_and_font(_shown(text), 18)
        length = font.getlength(text) + 64
        if x + length > width and x > 14:
            x, y = 14.0, y + LEGEND_HEIGHT
        _outline(draw, (x, y + 8, x + 22, y + 26), sample, frames, colour)
        draw.text((x + 34, y + 6), text, "white", font)
        x += length
    return legend.crop((0, 0, width, y + LEGEND_HEIGHT))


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

    `frames` sets given boxes apart from a model's. `captions` stand in place of the names of the images shown.
    """
    count = min(len(images), SHEET_IMAGES)
    shown = tuple(images[index * len(images) // count] for index in range(count))
    title = title if count == len(images) else f"{title} ({count} of {len(images)} images)"
    legend = _legend(shown, classes, title, frames, colour)
    rows = _rows(shown)
    heights = [_height(row) for row in rows]
    if len(rows) > 1:  # a last row of few images is not blown up to fill the width
        heights[-1] = min(heights[-1], 1.5 * max(heights[:-1]))
    sheet = PIL.Image.new(
        "RGB", (SHEET_WIDTH, legend.height + sum(round(h) + NAME_HEIGHT + GAP for h in heights)), BACKGROUND
    )
    sheet.paste(legend)
    names, top = iter(captions or [image.name for image in shown]), legend.height
    for row, height in zip(rows, heights, strict=True):
        left = GAP // 2
        for image in row:
            tile = _drawn(image, height / image.height, frames, colour)
            sheet.paste(_name_bar(next(names), tile.width), (left, top))
            sheet.paste(tile, (left, top + NAME_HEIGHT))
            left += tile.width + GAP
        top += round(height) + NAME_HEIGHT + GAP
    _save(path, sheet)


def _height(row: Sequence[Image]) -> float:
    """At which these images fill the sheet's width, or the most that a row may have."""
    return min(1080, (SHEET_WIDTH - GAP * len(row)) / sum(image.width / image.height for image in row))


def _rows(images: Images) -> list[list[Image]]:
    """Each row takes images for as long as that brings its height nearer to the one wanted. Few images are larger."""
    wanted, rows = ROW_HEIGHT * (1 if len(images) > 6 else 1.4), [[images[0]]]
    for image in images[1:]:
        if abs(_height([*rows[-1], image]) - wanted) <= abs(_height(rows[-1]) - wanted):
            rows[-1].append(image)
        else:
            rows.append([image])
    return rows


def _name_bar(name: str, width: int) -> PIL.Image.Image:
    """A name that is too long loses its middle."""
    text, font = text_and_font(name, 18)
    shown, kept = text, min(len(text), 300)
    while kept > 2 and font.getlength(shown) > width - 4:
        kept -= 2
        shown = f"{text[: kept // 2]}…{text[len(text) - kept // 2 :]}"
    bar = PIL.Image.new("RGB", (width, NAME_HEIGHT), BACKGROUND)
    ImageDraw.Draw(bar).text((2, 4), shown, "white", font)
    return bar


def with_detections(image: Image, classes: Sequence[str]) -> PIL.Image.Image:
    longer = max(image.width, image.height)
    drawn = _drawn(image, min(PICTURE_SIDE, max(longer, 960)) / longer, False)
    _caption_boxes(drawn, image, classes)
    return drawn


def save_picture(path: Path, image: Image, classes: Sequence[str]) -> None:
    """One image with its detections, above a legend with the count of each class."""
    drawn = with_detections(image, classes)
    counts = Counter(box.label for box in image.boxes)
    counted = [f"{_shown(name)}: {counts[label]}" for label, name in enumerate(classes)]
    legend = _legend((image,), counted, _shown(image.name), False, class_colour, max(drawn.width, 400))
    picture = PIL.Image.new("RGB", (legend.width, drawn.height + legend.height), BACKGROUND)
    picture.paste(drawn)
    picture.paste(legend, (0, drawn.height))
    _save(path, picture)


def _save(path: Path, picture: PIL.Image.Image) -> None:
    with atomic_write(path) as draft:
        picture.save(draft, "JPEG", quality=88, subsampling=0)
