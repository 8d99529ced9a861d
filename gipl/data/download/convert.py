"""From each source's own files to the layout that its preset reads. Every file has had its digest checked."""

import csv
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import PIL.Image
import yaml

from gipl.data.download.manifest import Manifest
from gipl.data.formats.xml_file import read_xml
from gipl.files import read_json, write_json

Boxes = list[tuple[str, Sequence[float]]]  # each with its class, as x, y, width and height in pixels
SHOTS = (1, 5, 10)
CHESS_WIDTH = 1024


@dataclass(frozen=True)
class Conversion:
    manifest: Manifest
    source: Path  # the downloaded files
    root: Path  # the dataset to make

    def copy(self, path: Path, place: str) -> Path:
        (folder := self.root / place).mkdir(parents=True, exist_ok=True)
        return Path(shutil.copyfile(path, folder / path.name))

    def to_coco(self, classes: Sequence[str], boxes: Callable[[Path], Boxes], *splits: str, place: str = "") -> None:
        """Copy each split's images into a folder of its name, or into `place`. `boxes` takes an image in the source."""
        for split in splits or self.manifest.images:
            paths = [self.source / path for path in self.manifest.images[split]]
            self.write(split, classes, {self.copy(path, place or split): boxes(path) for path in paths})

    def write(self, split: str, classes: Sequence[str], labelled: Mapping[Path, Boxes]) -> None:
        images = [
            {"id": number, "file_name": path.name, **dict(zip(("width", "height"), _size(path), strict=True))}
            for number, path in enumerate(labelled, start=1)
        ]
        boxes = [(number, *box) for number, own in enumerate(labelled.values(), start=1) for box in own]
        annotations = [
            {
                "id": number,
                "image_id": image,
                "category_id": classes.index(name) + 1,
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": 0,
            }
            for number, (image, name, box) in enumerate(boxes, start=1)
        ]
        categories = [{"id": number, "name": name} for number, name in enumerate(classes, start=1)]
        file = {"images": images, "annotations": annotations, "categories": categories}
        write_json(self.root / "annotations" / f"{split}.json", file)


def _size(path: Path) -> tuple[int, int]:
    with PIL.Image.open(path) as picture:
        return picture.size


def _xywh(corners: Iterable[str | None]) -> list[int]:
    left, top, right, bottom = (int(str(value)) for value in corners)
    return [left, top, right - left, bottom - top]


def _rows(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text().splitlines() if line.strip()]


def _from_coco(*files: Path) -> tuple[list[str], dict[str, Boxes]]:
    """The classes, and the boxes by their image's name. HIT-UAV spells two of COCO's keys in a way of its own."""
    boxes = defaultdict[str, Boxes](list)
    for file in map(read_json, files):
        classes = {category["id"]: category["name"] for category in file["categories"]}
        names = {image["id"]: image.get("file_name") or image["filename"] for image in file["images"]}
        for box in file.get("annotations") or file["annotation"]:
            boxes[names[box["image_id"]]].append((classes[box["category_id"]], box["bbox"]))
    return list(classes.values()), boxes


def aquarium(job: Conversion) -> None:
    source = job.source / "aquarium_pretrain"
    for path in (*source.glob("*/images/*.jpg"), *source.glob("*/labels/*.txt")):
        job.copy(path, str(path.parent.relative_to(source)))
    names = yaml.safe_load((source / "data.yaml").read_bytes())["names"]  # its paths are of another machine
    paths = {"train": "train/images", "val": "valid/images", "test": "test/images"}
    (job.root / "data.yaml").write_text(yaml.safe_dump({**paths, "names": names}, sort_keys=False))


def bccd(job: Conversion) -> None:
    for pattern in ("JPEGImages/*.jpg", "Annotations/*.xml", "ImageSets/Main/*.txt"):
        for path in (job.source / "BCCD").glob(pattern):
            job.copy(path, str(Path(pattern).parent))


def cars(job: Conversion) -> None:
    def boxes(image: Path) -> Boxes:
        size, found = _size(image) * 2, Boxes()
        for _, *shares in _rows(image.with_suffix(".txt")):  # every kind of vehicle counts as a car
            x, y, width, height = (float(share) * side for share, side in zip(shares, size, strict=True))
            found.append(("car", [round(value, 1) for value in (x - width / 2, y - height / 2, width, height)]))
        return found

    job.to_coco(["car"], boxes)
    one_each = [(job.source / name, [boxes(job.source / name)[at]]) for name, at in job.manifest.shots.items()]
    for shots in SHOTS:
        job.write(f"{shots}_shot", ["car"], dict(one_each[:shots]))


def chess(job: Conversion) -> None:
    classes, boxes = _from_coco(*job.source.glob("*/_annotations.coco.json"))
    for split, paths in job.manifest.images.items():
        (job.root / split).mkdir(parents=True)
        labelled = {}
        for path in map(Path, paths):
            smaller = job.root / split / re.sub(r"(?i)_jpg\..*", ".jpg", path.name)
            with PIL.Image.open(job.source / path) as picture:
                scale = CHESS_WIDTH / picture.width
                size = (CHESS_WIDTH, round(scale * picture.height))
                picture.resize(size, PIL.Image.Resampling.LANCZOS).save(smaller, quality=85)
            scaled = ((name, tuple(round(scale * value, 1) for value in box)) for name, box in boxes[path.name])
            labelled[smaller] = Boxes(dict.fromkeys(scaled))  # one box is there twice
        job.write(split, [name for name in classes if name.startswith(("black", "white"))], labelled)


def deeppcb(job: Conversion) -> None:
    classes = ["open", "short", "mousebite", "spur", "copper", "pin-hole"]

    def boxes(image: Path) -> Boxes:
        labels = Path(f"{image.parent}_not", image.name.replace("_test.jpg", ".txt"))
        return [(classes[int(number) - 1], _xywh(corners)) for *corners, number in _rows(labels)]

    job.to_coco(classes, boxes)


def hituav(job: Conversion) -> None:
    _, boxes = _from_coco(*job.source.glob("normal_json/annotations/*.json"))
    job.to_coco(
        ["person", "car", "bicycle"],
        lambda image: [(name.lower(), box) for name, box in boxes[image.name] if name != "DontCare"],
    )


def nwpu(job: Conversion) -> None:
    classes, boxes = _from_coco(job.source / "NWPU VHR-10_dataset_coco" / "annotations.json")
    job.to_coco(classes, lambda image: boxes[image.name], place="images")


def tables(job: Conversion) -> None:
    boxes = defaultdict[str, Boxes](list)
    for file in job.source.glob("*.csv"):
        for image, *corners, name in csv.reader(file.read_text().splitlines()):
            boxes[image].append((name, _xywh(corners)))
    job.to_coco(["table"], lambda image: boxes[image.name])


def neudet(job: Conversion) -> None:
    classes = ["crazing", "inclusion", "patches", "pitted_surface", "rolled-in_scale", "scratches"]

    def boxes(image: Path) -> Boxes:
        folder = "ANNOTATIONS" if image.parent.name == "IMAGES" else "Validation_Annotations"
        return [
            (
                str(one.findtext("name")),
                _xywh(one.findtext(f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")),
            )
            for one in read_xml(job.source / folder / f"{image.stem}.xml").iter("object")
        ]

    job.to_coco(classes, boxes, "test")
    _support_sets(job, classes, "NEU-DET")


def uodd(job: Conversion) -> None:
    classes = ["seacucumber", "seaurchin", "scallop"]
    codes, boxes = _from_coco(job.source / "annotations" / "coco" / "instances_test.json")
    job.to_coco(classes, lambda image: [(classes[codes.index(code)], box) for code, box in boxes[image.name]], "test")
    _support_sets(job, classes, "UODD")


def _support_sets(job: Conversion, classes: Sequence[str], name: str) -> None:
    """The few-shot benchmark's own boxes, which the second repository lists by class."""
    images = {Path(path).name: job.copy(job.source / path, "train") for path in job.manifest.images["train"]}
    for shots in SHOTS:
        labelled = defaultdict[Path, Boxes](list)
        for label, boxes in read_json(
            job.source / f"data/CDFSOD/{name}/annotations/{shots}_shot_converted.json"
        ).items():
            for box in boxes:
                labelled[images[Path(box["image"]).name]].append((label, box["bbox"]))
        job.write(f"{shots}_shot", classes, labelled)


CONVERTERS = {one.__name__: one for one in (aquarium, bccd, cars, chess, deeppcb, hituav, neudet, nwpu, tables, uodd)}
