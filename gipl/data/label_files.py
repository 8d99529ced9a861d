"""One label file for each image, as a labelling tool opens it."""

import json
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from xml.etree import ElementTree

import yaml

from gipl.data.prediction_folder import IMAGES, LABELS
from gipl.data.records import Image

NOT_IN_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _yolo(image: Image, classes: Sequence[str]) -> str:
    lines = []
    for box in image.boxes:
        left, top, right, bottom = box.xyxy
        pixels = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
        shares = (f"{value / side:.6f}" for value, side in zip(pixels, (image.width, image.height) * 2, strict=True))
        lines.append(f"{box.label} {' '.join(shares)}\n")
    return "".join(lines)


def _voc(image: Image, classes: Sequence[str]) -> str:
    """labelImg needs whole numbers, and takes a box of no size for a fault."""

    def add(parent: ElementTree.Element, tag: str, **fields: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag) if tag else parent
        for name, value in fields.items():
            ElementTree.SubElement(element, name).text = NOT_IN_XML.sub("\ufffd", str(value))
        return element

    root = add(ElementTree.Element("annotation"), "", filename=PurePosixPath(image.name).name)
    add(root, "size", width=image.width, height=image.height, depth=3)
    for box in image.boxes:
        left, top, right, bottom = map(round, box.xyxy)
        element = add(root, "object", name=classes[box.label], pose="Unspecified", truncated=0, difficult=0)
        add(element, "bndbox", xmin=left, ymin=top, xmax=max(right, left + 1), ymax=max(bottom, top + 1))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def _labelme(image: Image, classes: Sequence[str]) -> str:
    shapes: list[dict[str, object]] = [
        {
            "label": classes[box.label],
            "points": [box.xyxy[:2], box.xyxy[2:]],
            "group_id": None,
            "description": "",
            "shape_type": "rectangle",
            "flags": {},
            "score": box.score,
        }
        for box in image.boxes
    ]
    file = {
        "version": "5.5.0",
        "flags": {"verified": False},  # LabelMe and X-AnyLabeling show it as a box to tick
        "shapes": shapes,
        "imagePath": PurePosixPath(image.name).name,
        "imageData": None,
        "imageHeight": image.height,
        "imageWidth": image.width,
    }
    return json.dumps(file, indent=2) + "\n"


WRITERS = {"yolo": _yolo, "voc": _voc, "labelme": _labelme}
ENDINGS = {"yolo": ".txt", "voc": ".xml", "labelme": ".json"}


def yolo_class_lists(classes: Sequence[str]) -> dict[str, str]:
    """The content of each file, by its path: one for trainers, which insist on a val entry, and one for labelImg."""
    settings = {"train": IMAGES, "val": IMAGES, "names": dict(enumerate(classes))}
    return {
        "data.yaml": yaml.safe_dump(settings, allow_unicode=True, sort_keys=False),
        f"{LABELS}/classes.txt": "".join(f"{name}\n" for name in classes),
    }
