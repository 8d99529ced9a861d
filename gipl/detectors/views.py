"""An image as a detector sees it: resized, and perhaps mirrored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import PIL.Image
import torch
from cachetools import LRUCache
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from gipl.config.schema import Flip
from gipl.data.images import load_image
from gipl.data.records import Image
from gipl.detectors.base import Detector
from gipl.detectors.tensors import Candidates


@dataclass(frozen=True)
class View:
    """A mirroring. Applied twice, it gives back the original."""

    horizontal: bool = False
    vertical: bool = False

    def pixels(self, pixels: Tensor) -> Tensor:
        return pixels.flip([axis for axis, flip in ((2, self.horizontal), (1, self.vertical)) if flip])

    def boxes(self, boxes: Tensor, width: float = 1, height: float = 1) -> Tensor:
        left, top, right, bottom = boxes.unbind(dim=1)
        if self.horizontal:
            left, right = width - right, width - left
        if self.vertical:
            top, bottom = height - bottom, height - top
        return torch.stack([left, top, right, bottom], dim=1)


def views_of(flips: Sequence[Flip]) -> list[View]:
    """Every combination of the allowed flips, with the plain image first."""
    options = [(False, True) if axis in flips else (False,) for axis in ("horizontal", "vertical")]
    return [View(*choice) for choice in product(*options)]


def resized(picture: PIL.Image.Image, detector: Detector) -> Tensor:
    return pil_to_tensor(picture.resize(detector.input_size(*picture.size), detector.resampling)).contiguous()


class Viewer:
    """Shows images to one detector, and keeps the latest 500 MB of them resized."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self._resized: LRUCache[object, Tensor] = LRUCache(500_000_000, getsizeof=lambda pixels: pixels.nbytes)

    def pixels(self, image: Image, view: View) -> Tensor:
        pixels = self._resized.get(image.path)
        if pixels is None:
            pixels = self._resized[image.path] = resized(load_image(image), self.detector)
        return view.pixels(pixels)

    def candidates(self, image: Image, view: View) -> Candidates:
        """What the detector finds in this view, mapped back onto the original image."""
        found = self.detector.candidates(self.pixels(image, view), image.width, image.height)
        return replace(found, boxes=view.boxes(found.boxes, image.width, image.height))
