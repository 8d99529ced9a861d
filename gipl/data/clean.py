"""Repairs that are the same for every format: sizes from the images, and boxes that make sense."""

from collections import Counter
from dataclasses import replace

from gipl.data.images import with_sizes
from gipl.data.records import Box, Corners, Image, Split
from gipl.errors import UserError

# Labelling tools round boxes to a pixel or two past the edge. Those stay as written, as other scorers take them.
ROUNDING = 2


def clean(split: Split, faults: list[UserError]) -> Split:
    """The split with true sizes and sound boxes, in file-name order. An image that cannot be read goes to `faults`."""
    if not split.relative and _is_normalised(split):
        faults.append(
            UserError(
                f"The boxes in {split.file} are normalised: they are fractions of the image, from 0 to 1, and this "
                "format takes pixels. Multiply them by each image's width and height, or export the labels again."
            )
        )
    repairs: Counter[str] = Counter()
    images = []
    for image in with_sizes(sorted(split.images, key=lambda image: image.name), faults):
        images.append(clean_boxes(_in_pixels(image) if split.relative else image, repairs))
    return replace(split, images=tuple(images), relative=False, repairs=repairs)


def _is_normalised(split: Split) -> bool:
    """Whether most of its boxes, or many, lie within the first pixel. A stray click or two does not count."""
    boxes = [box.xyxy for image in split.images for box in image.boxes]
    # A box of whole numbers, such as 0, 0, 1, 1, is a pixel.
    tiny = sum(0 < max(corners) <= 1.1 and any(value % 1 for value in corners) for corners in boxes)
    return tiny > min(len(boxes) / 2, 20)


def _in_pixels(image: Image) -> Image:
    """To a hundredth of a pixel, which takes away the rounding of the file's fractions."""

    def scaled(left: float, top: float, right: float, bottom: float) -> Corners:
        width, height = image.width, image.height
        return round(left * width, 2), round(top * height, 2), round(right * width, 2), round(bottom * height, 2)

    return replace(image, boxes=tuple(Box(scaled(*box.xyxy), box.label, box.ignore) for box in image.boxes))


def clean_boxes(image: Image, repairs: Counter[str]) -> Image:
    """Boxes come out sorted, so that their order in the file changes no draw and no key."""
    kept: set[Box] = set()
    for box in image.boxes:
        (left, right), (top, bottom) = sorted(box.xyxy[::2]), sorted(box.xyxy[1::2])
        inside = (max(0.0, left), max(0.0, top), min(right, float(image.width)), min(bottom, float(image.height)))
        corners = (left, top, right, bottom)
        clipped = any(abs(edge - limit) > ROUNDING for edge, limit in zip(corners, inside, strict=True))
        repaired = Box(inside if clipped else corners, box.label, box.ignore)
        if left == right or top == bottom:
            repairs["dropped for having no size"] += 1
        elif inside[0] >= inside[2] or inside[1] >= inside[3]:
            repairs["dropped for lying outside the image"] += 1
        elif repaired in kept:
            repairs["dropped as a repeat"] += 1
        else:
            kept.add(repaired)
            if corners != box.xyxy:
                repairs["turned the right way round"] += 1
            if clipped:
                repairs["clipped to the image"] += 1
    return replace(image, boxes=tuple(sorted(kept, key=lambda box: (box.xyxy, box.label, box.ignore))))
