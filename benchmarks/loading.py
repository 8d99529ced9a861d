"""The time and memory that large datasets take to load, beside those of a tenth of each, and to tile a huge image.
It also times the search for near-duplicates, on synthetic thumbnails of which half are noisy copies of the others.

    python benchmarks/loading.py

It writes synthetic labels of DOTA's and DIOR's sizes into a temporary folder, and reads each in a new process.
"""

import io
import json
import multiprocessing
import random
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from scipy.ndimage import gaussian_filter

from gipl.config.compose import compose
from gipl.data.dataset import read_dataset
from gipl.data.duplicates import duplicate_groups
from gipl.data.fingerprints import Fingerprint
from gipl.data.formats.dota import FIRST
from gipl.data.records import Image
from gipl.data.tiles import Tiling, cut, save_tiles
from gipl.errors import raise_faults

SIDE, HUGE = 800, 20_000
FULL = {"coco": (2000, 200), "dota": (2000, 200), "voc": (23_000, 9)}  # images, and boxes in each
THUMBNAILS = 100_000
REPEATS = 3


def scenes(root: Path, images: int, boxes: int) -> Iterator[tuple[str, list[tuple[int, ...]]]]:
    """Write each image, and yield its name with its boxes: x, y, width, height and class."""
    PIL.Image.new("L", (SIDE, SIDE)).save(picture := io.BytesIO(), "JPEG")
    rng = random.Random(0)
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for number in range(images):
        (root / "images" / f"{number}.jpg").write_bytes(picture.getvalue())
        limits = [(0, 700), (0, 700), (5, 99), (5, 99), (0, len(FIRST) - 1)]
        yield str(number), [tuple(rng.randint(*limit) for limit in limits) for _ in range(boxes)]


def polygon(x: int, y: int, width: int, height: int) -> list[int]:
    return [x, y, x + width, y, x + width, y + height, x, y + height]


def write(form: str, root: Path, images: int, boxes: int) -> None:
    listed: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for name, drawn in scenes(root, images, boxes):
        if form == "dota":
            lines = [" ".join(map(str, [*polygon(*box), FIRST[label], 0])) for *box, label in drawn]
            (root / "labels" / f"{name}.txt").write_text("\r\n".join(lines))
        elif form == "voc":
            objects = "".join(
                f"<object><name>{FIRST[label]}</name><pose>Unspecified</pose><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
                f"<xmax>{x + width}</xmax><ymax>{y + height}</ymax></bndbox></object>\n"
                for x, y, width, height, label in drawn
            )
            size = f"<size><width>{SIDE}</width><height>{SIDE}</height><depth>3</depth></size>"
            (root / "labels" / f"{name}.xml").write_text(f"<annotation>{size}\n{objects}</annotation>")
        else:
            listed.append({"id": int(name), "file_name": f"{name}.jpg", "width": SIDE, "height": SIDE})
            for *box, label in drawn:
                shape = {"bbox": box, "area": box[2] * box[3], "segmentation": [polygon(*box)], "iscrowd": 0}
                annotations.append({"id": len(annotations), "image_id": int(name), "category_id": label, **shape})
    if form == "coco":
        categories = [{"id": label, "name": name} for label, name in enumerate(FIRST)]
        file = {"images": listed, "annotations": annotations, "categories": categories}
        (root / "labels" / "train.json").write_text(json.dumps(file))


def load(form: str, root: Path) -> tuple[float, int]:
    [(_, config)] = compose([f"dataset={form}", "dataset.root=."]).runs
    settings = config.dataset
    start = time.perf_counter()
    dataset = read_dataset(settings, root, None)
    raise_faults(dataset.faults)
    return time.perf_counter() - start, sum(len(image.boxes) for image in dataset.splits["train"].images)


def draw(path: Path, mode: str) -> None:
    PIL.Image.linear_gradient("L").resize((HUGE, HUGE)).convert(mode).save(path, compress_level=1)


def tile(path: Path, folder: Path) -> tuple[float, int]:
    start, image = time.perf_counter(), Image(1, path.name, path, HUGE, HUGE)
    save_tiles(image, tiles := cut(image, Tiling(size=1024, overlap=200), folder))
    return time.perf_counter() - start, len(tiles)


def group(count: int) -> tuple[float, int]:
    rng, fingerprints = np.random.default_rng(0), {}
    for number in range(0, count, 2):
        scene = 128 + 400 * gaussian_filter(rng.standard_normal((32, 32)), 3)
        for name in map(str, (number, number + 1)):
            fingerprints[Path(name)] = Fingerprint(
                name, rng.normal(scene, 2).clip(0, 255).astype(np.uint8), 8, 3, 1, False, name
            )
    start = time.perf_counter()
    groups = len(set(duplicate_groups(fingerprints).values()))
    return time.perf_counter() - start, groups


def _with_peak(work: Callable[..., object], *arguments: object) -> tuple[object, float]:
    return work(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def apart(work: Callable[..., object], *arguments: object) -> Any:
    """What `work` returns in a process of its own, and that process's peak in gigabytes."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_with_peak, (work, *arguments))


def measure(scratch: Path) -> None:
    for form, (images, boxes) in FULL.items():
        roots = [scratch / f"{form}-{share}" for share in (10, 1)]
        for root, share in zip(roots, (10, 1), strict=True):
            apart(write, form, root, images // share, boxes)
        small, ((seconds, count), peak) = (min(apart(load, form, root) for _ in range(REPEATS)) for root in roots)
        print(
            f"{form}: {count:,} boxes in {images:,} images, {seconds:.1f} s and {peak:.2f} GB; "
            f"{seconds / small[0][0]:.1f} times the time of a tenth"
        )
    small, ((seconds, count), peak) = apart(group, THUMBNAILS // 10), apart(group, THUMBNAILS)
    print(
        f"{THUMBNAILS:,} thumbnails into {count:,} groups, {seconds:.1f} s and {peak:.2f} GB; "
        f"{seconds / small[0][0]:.1f} times the time of a tenth"
    )
    for mode in ("RGB", "RGBA", "I;16"):
        apart(draw, scratch / "huge.png", mode)
        (seconds, count), peak = apart(tile, scratch / "huge.png", scratch / mode)
        print(f"{HUGE:,} x {HUGE:,} {mode} into {count} tiles: {seconds:.0f} s and {peak:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder))
