"""The demo's synthetic dataset: nuts, washers and screws scattered on a workbench, drawn from a fixed seed."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageDraw

from gipl.data.export import coco_file
from gipl.data.records import Box, Image
from gipl.files import atomic_write, write_json

VERSION = 2  # raise it when the drawing changes
CLASSES = ("hex nut", "washer", "screw")
SPLITS = {"train": 30, "val": 8, "test": 16}
WIDTH, HEIGHT = 640, 480
OPAQUE, SHADOW = [255 * (alpha > 64) for alpha in range(256)], [alpha // 2 for alpha in range(256)]
SPRITE = 160  # parts are drawn at this size and shrunk, which smooths their edges
METALS = ((190, 195, 200), (205, 170, 85), (150, 155, 170), (190, 130, 95))
BENCHES = ((96, 70, 48), (52, 74, 66), (58, 66, 88), (82, 80, 78))

Colour = tuple[int, ...]


def demo_root(output_dir: Path) -> Path:
    """The demo as a COCO dataset under `output_dir`, drawn on first use."""
    root = output_dir / f"demo-data-v{VERSION}"
    if not root.is_dir():
        with atomic_write(root) as draft, ThreadPoolExecutor() as threads:
            for split, count in SPLITS.items():
                (draft / split).mkdir(parents=True)
                numbers = range(1, count + 1)
                images = tuple(threads.map(_scene, [draft / split / f"{split}_{n:02}.jpg" for n in numbers], numbers))
                ids = {label: label + 1 for label in range(len(CLASSES))}
                write_json(draft / "annotations" / f"{split}.json", coco_file(images, CLASSES, ids))
    return root


def _shade(colour: Colour, factor: float) -> Colour:
    return tuple(min(255, round(channel * factor)) for channel in colour)


@cache
def _sprite(name: str, metal: Colour) -> PIL.Image.Image:
    dark, light, hole = _shade(metal, 0.55), _shade(metal, 1.2), (0, 0, 0, 0)
    sprite = PIL.Image.new("RGBA", (SPRITE, SPRITE), hole)
    draw, middle = ImageDraw.Draw(sprite), (SPRITE / 2, SPRITE / 2)
    if name == "hex nut":
        draw.regular_polygon((middle, 62), 6, fill=metal, outline=dark, width=5)
        draw.circle(middle, 44, outline=light, width=4)
        draw.circle(middle, 28, fill=hole, outline=dark, width=7)
    elif name == "washer":
        draw.circle(middle, 60, fill=metal, outline=dark, width=3)
        draw.arc((28, 28, 132, 132), 190, 290, fill=light, width=6)
        draw.circle(middle, 22, fill=hole, outline=dark, width=3)
    elif name == "screw":
        draw.polygon([(67, 28), (93, 28), (93, 132), (80, 157), (67, 132)], fill=metal)
        for y in range(46, 134, 11):
            draw.line((63, y + 6, 97, y), fill=dark, width=4)
        draw.rounded_rectangle((50, 8, 110, 32), 10, fill=light, outline=dark, width=3)
    elif name == "coin":
        draw.circle(middle, 50, fill=metal, outline=dark, width=4)
        draw.circle(middle, 36, outline=light, width=3)
    else:
        draw.rounded_rectangle((30, 58, 130, 102), 8, fill=metal, outline=dark, width=4)
    return sprite.reduce(2)


def _part(name: str, rng: random.Random) -> PIL.Image.Image:
    sprite = _sprite(name, _shade(rng.choice(METALS), round(rng.uniform(0.85, 1.15), 1)))
    side = rng.randint(58, 78) if name == "screw" else rng.randint(42, 62)
    sprite = sprite.resize((side, side), PIL.Image.Resampling.BOX).rotate(
        rng.uniform(0, 360), PIL.Image.Resampling.BILINEAR
    )
    return sprite.crop(sprite.getchannel("A").point(OPAQUE).getbbox())


def _bench(rng: random.Random) -> PIL.Image.Image:
    noise = np.random.default_rng(rng.getrandbits(32))
    grain = PIL.Image.fromarray(noise.normal(1, 0.08, (90, 6)).astype(np.float32)).resize((WIDTH, HEIGHT))
    light = np.linspace(rng.uniform(0.8, 1.2), rng.uniform(0.8, 1.2), WIDTH, dtype=np.float32)
    shade = np.asarray(grain) * light + 0.06 * (noise.random((HEIGHT, WIDTH), dtype=np.float32) - 0.5)
    bands = [PIL.Image.fromarray((shade * channel).astype(np.uint8)) for channel in rng.choice(BENCHES)]
    return PIL.Image.merge("RGB", bands)


def _scene(path: Path, number: int) -> Image:
    rng = random.Random(path.name)
    scene = _bench(rng)
    names = [*rng.choices(CLASSES, k=rng.randint(22, 32)), *rng.choices(("coin", "offcut"), k=5)]
    centres: list[tuple[int, int]] = []
    boxes = []
    for name in names:
        centre = (rng.randint(40, WIDTH - 40), rng.randint(40, HEIGHT - 40))
        while any(math.dist(centre, other) < 52 for other in centres):
            centre = (rng.randint(40, WIDTH - 40), rng.randint(40, HEIGHT - 40))
        centres.append(centre)
        part = _part(name, rng)
        x, y = centre[0] - part.width // 2, centre[1] - part.height // 2
        scene.paste((15, 15, 15), (x + 2, y + 3), part.getchannel("A").point(SHADOW))
        scene.paste(part, (x, y), part)
        if name in CLASSES:
            boxes.append(Box((x, y, x + part.width, y + part.height), CLASSES.index(name)))
    scene.save(path, quality=90)
    return Image(number, path.name, path, WIDTH, HEIGHT, tuple(boxes))
