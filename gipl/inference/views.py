"""An image as a detector sees it: resized, and perhaps mirrored."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product

import torch
from cachetools import LRUCache
from torch import Tensor

from gipl.chunks import chunks
from gipl.config.fields import Flip
from gipl.data.images import load_image
from gipl.data.records import Image
from gipl.inference.runner import Runner
from gipl.nn.tensors import Candidates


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


UNFLIPPED = View()


def views_of(flips: Sequence[Flip]) -> list[View]:
    """Every combination of the allowed flips, with the plain image first."""
    options = [(False, True) if axis in flips else (False,) for axis in ("horizontal", "vertical")]
    return [View(*choice) for choice in product(*options)]


class Predictor:
    """Runs a detector on the images of a training set and their mirror images. It keeps 500 MB of them resized."""

    def __init__(self, runner: Runner, flips: Sequence[Flip] = ()) -> None:
        self.runner, self.views = runner, views_of(flips)
        self._resized: LRUCache[object, Tensor] = LRUCache(500_000_000, getsizeof=lambda pixels: pixels.nbytes)

    def pixels(self, image: Image, view: View = UNFLIPPED) -> Tensor:
        pixels = self._resized.get(image.path)
        if pixels is None:
            pixels = self._resized[image.path] = self.runner.resize(load_image(image))
        return view.pixels(pixels)

    def candidates(self, image: Image, view: View = UNFLIPPED) -> Candidates:
        """What the detector finds in this view, in the pixels of the original, unflipped image. They are on the CPU."""
        return next(self.each([image], [view]))[0].cpu()

    def each(self, images: Iterable[Image], views: Sequence[View] = (UNFLIPPED,)) -> Iterator[list[Candidates]]:
        """The same for each view of each image, computed in batches and left on the device."""

        def of(shown: Sequence[tuple[Image, View]]) -> Iterator[Candidates]:
            sizes = [(image.width, image.height) for image, _ in shown]
            batch = self.runner.candidates([self.pixels(*one) for one in shown], sizes, recurs=True)
            for found, (_, view), size in zip(batch, shown, sizes, strict=True):
                yield replace(found, boxes=view.boxes(found.boxes, *size))

        batches = chunks(product(images, views), self.runner.batch_size)
        return chunks(chain.from_iterable(map(of, batches)), len(views))
