"""New scenes: a support image as the background, with given objects from all of them pasted in."""

import random
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import PIL.Image
from cachetools import LRUCache
from PIL import ImageFilter, ImageOps
from pydantic import PrivateAttr

from gipl.config.fields import Flip
from gipl.config.method import Scenes
from gipl.data.images import load_image
from gipl.data.records import Box, Corners, Image, Images
from gipl.generate.base import GeneratedImage, Generator
from gipl.store.generated import GenerationRequest

LONG_SIDE = 1280
TRIES = 20

Turn = PIL.Image.Transpose


class Compose(Scenes, Generator):
    """Tries to paste `min_objects` to `max_objects` objects, until they cover `max_cover` of the scene.

    An object is scaled by `min_scale` to `max_scale`, relative to its size as a share of its own image. A `margin` of
    its surroundings fades into the scene. For each object, `decoys` patches of background are pasted in the same way,
    so that the detector cannot learn that a seam means an object.
    """

    flips: tuple[Flip, ...]
    _pictures: LRUCache[object, PIL.Image.Image] = PrivateAttr(default_factory=lambda: LRUCache(64))

    def make(self, request: GenerationRequest, support: Images) -> GeneratedImage:
        rng = random.Random(request.seed)
        scene, boxes = self._background(request.source, rng)
        taken, room = [box.xyxy for box in boxes], self.max_cover * scene.width * scene.height
        for source, box, is_object in self._patches(support, rng):
            patch, inner = self._cut(source, box, scene, rng)
            area = (inner[2] - inner[0]) * (inner[3] - inner[1])
            if area <= room and (corner := _free_place(scene, patch, taken, rng)):
                _blend(scene, patch, corner, inner)
                placed = _shifted(inner, *corner)
                taken.append(placed)
                room -= area * is_object
                boxes += [Box(placed, box.label, source="generated")] if is_object else []
        return GeneratedImage(_relit(scene, rng), tuple(boxes))

    def _picture(self, image: Image) -> PIL.Image.Image:
        if image.path not in self._pictures:
            self._pictures[image.path] = load_image(image)
            self._pictures[image.path].thumbnail((2 * LONG_SIDE, 2 * LONG_SIDE))
        return self._pictures[image.path]

    def _background(self, source: Image, rng: random.Random) -> tuple[PIL.Image.Image, list[Box]]:
        """The source with its own boxes, perhaps mirrored."""
        scale = min(1.0, LONG_SIDE / max(source.width, source.height))
        size = max(1, round(scale * source.width)), max(1, round(scale * source.height))
        scene = self._picture(source).resize(size)
        corners = np.array([box.xyxy for box in source.boxes]) / ((source.width, source.height) * 2)
        for axis, (name, flip) in enumerate({"horizontal": ImageOps.mirror, "vertical": ImageOps.flip}.items()):
            if name in self.flips and rng.random() < 0.5:
                scene, corners[:, [axis, axis + 2]] = flip(scene), 1 - corners[:, [axis + 2, axis]]
        moved = zip(source.boxes, (corners * (size * 2)).round(2).tolist(), strict=True)
        return scene, [replace(box, xyxy=tuple(xyxy), source="generated") for box, xyxy in moved]

    def _patches(self, support: Images, rng: random.Random) -> Iterator[tuple[Image, Box, bool]]:
        """Objects of each class equally often, and then places of their sizes that hold no given box."""
        by_class: dict[int, list[tuple[Image, Box]]] = {}
        for image in support:
            for box in image.objects:
                by_class.setdefault(box.label, []).append((image, box))
        chosen = [
            rng.choice(by_class[rng.choice(sorted(by_class))])
            for _ in range(rng.randint(self.min_objects, self.max_objects))
        ]
        yield from ((image, box, True) for image, box in chosen)
        for image, box in chosen[: round(self.decoys * len(chosen))]:
            left, top, right, bottom = box.xyxy
            place = _shifted(
                box.xyxy, rng.uniform(-left, image.width - right), rng.uniform(-top, image.height - bottom)
            )
            x, y = self.margin * (right - left), self.margin * (bottom - top)  # its margin is pasted too
            whole = (place[0] - x, place[1] - y, place[2] + x, place[3] + y)
            if not any(_overlap(whole, other.xyxy) for other in image.boxes):
                yield image, replace(box, xyxy=place), False

    def _cut(
        self, source: Image, box: Box, scene: PIL.Image.Image, rng: random.Random
    ) -> tuple[PIL.Image.Image, Corners]:
        """The box with a margin, scaled and turned for this scene, and where in that patch the box is."""
        picture, limits = self._picture(source), (source.width, source.height)
        corners = np.array(box.xyxy).reshape(2, 2)
        outer = np.clip(corners + np.outer([-self.margin, self.margin], corners[1] - corners[0]), 0, limits)
        scale = np.sqrt(np.prod(scene.size) / np.prod(limits)) * np.exp(
            rng.uniform(*np.log((self.min_scale, self.max_scale)))
        )
        size = np.maximum(1, ((outer[1] - outer[0]) * scale).round()).astype(int)
        size = np.minimum(size, 2 * max(scene.size))  # one that could never fit costs no memory
        patch = picture.resize(size.tolist(), box=tuple((outer / limits * picture.size).flatten().tolist()))
        inner = np.clip((corners - outer[0]) / (outer[1] - outer[0]), 0, 1)
        flips = self.flips
        if "horizontal" in flips and rng.random() < 0.5:
            patch, inner[:, 0] = patch.transpose(Turn.FLIP_LEFT_RIGHT), 1 - inner[::-1, 0]
        if "vertical" in flips and rng.random() < 0.5:
            patch, inner[:, 1] = patch.transpose(Turn.FLIP_TOP_BOTTOM), 1 - inner[::-1, 1]
        if len(flips) == 2 and rng.random() < 0.5:  # an image that may be flipped both ways may also be rotated
            patch, inner = patch.transpose(Turn.TRANSPOSE), inner[:, ::-1]
        left, top, right, bottom = (inner * patch.size).round(2).flatten().tolist()
        return patch, (left, top, right, bottom)


def _shifted(corners: Corners, x: float, y: float) -> Corners:
    return corners[0] + x, corners[1] + y, corners[2] + x, corners[3] + y


def _overlap(first: Corners, second: Corners) -> bool:
    return first[0] < second[2] and second[0] < first[2] and first[1] < second[3] and second[1] < first[3]


def _free_place(
    scene: PIL.Image.Image, patch: PIL.Image.Image, taken: list[Corners], rng: random.Random
) -> tuple[int, int] | None:
    if patch.width > scene.width or patch.height > scene.height:
        return None
    for _ in range(TRIES):
        x, y = rng.randint(0, scene.width - patch.width), rng.randint(0, scene.height - patch.height)
        if not any(_overlap((x, y, x + patch.width, y + patch.height), other) for other in taken):
            return x, y
    return None


def _blend(scene: PIL.Image.Image, patch: PIL.Image.Image, corner: tuple[int, int], inner: Corners) -> None:
    """The margin fades out, and the patch's colours move half way to those of its new surroundings."""

    def ramp(length: int, start: float, end: float) -> np.ndarray:
        return np.interp(np.arange(length) + 0.5, [0, start, end, length], [0, 1, 1, 0])

    alpha = np.outer(ramp(patch.height, inner[1], inner[3]), ramp(patch.width, inner[0], inner[2]))[..., None]
    ours = np.asarray(patch, dtype=np.float32)
    theirs = np.asarray(scene.crop(_shifted((0, 0, *patch.size), *corner)), dtype=np.float32)
    ours += ((theirs - ours) * (1 - alpha)).sum(axis=(0, 1)) / max((1 - alpha).sum(), 1) / 2
    scene.paste(
        PIL.Image.fromarray((alpha * ours + (1 - alpha) * theirs).round().clip(0, 255).astype(np.uint8)), corner
    )


def _relit(scene: PIL.Image.Image, rng: random.Random) -> PIL.Image.Image:
    """Other light, colour, haze and focus, for the scene and its objects alike."""
    light, gamma, haze = rng.uniform(0.8, 1.2), rng.uniform(0.8, 1.25), max(0.0, rng.uniform(-0.2, 0.2))
    levels = (np.arange(256) / 255) ** gamma
    table = [255 * ((1 - haze) * levels * light * rng.uniform(0.94, 1.06) + 0.75 * haze) for _ in range(3)]
    scene = scene.point(np.concatenate(table).round().clip(0, 255).astype(int).tolist())
    blur = rng.uniform(-1, 1) * max(scene.size) / 1000
    return scene.filter(ImageFilter.GaussianBlur(blur)) if blur > 0 else scene
