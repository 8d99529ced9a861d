"""`gipl.load`, and the model that it returns."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, overload

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from gipl.api.loading import PathLike, RefineChoice, load_parts
from gipl.chunks import chunks
from gipl.config.fields import Device
from gipl.data.images import as_rgb, load_image
from gipl.data.records import Image, Images
from gipl.data.task import THRESHOLD_IMAGES
from gipl.errors import UserError
from gipl.evaluation.min_score import choose_min_score
from gipl.hub.card import Output

if TYPE_CHECKING:
    from gipl.detectors.base import Detector
    from gipl.inference.detect import Refine
    from gipl.inference.runner import Runner
    from gipl.nn.hardware import Hardware

ImageLike = str | os.PathLike[str] | PIL.Image.Image | np.ndarray


@dataclass(frozen=True, eq=False)
class Detections:
    """The boxes in one image, best first. The names are those of the supervision library."""

    xyxy: NDArray[np.float32]  # N x 4, in the pixels of the upright image
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]  # indices into `Model.classes`

    def __len__(self) -> int:
        return len(self.xyxy)


class Model:
    """A finished run's detector, with the run's second stage, tiling, NMS and default score threshold."""

    def __init__(self, runner: "Runner", output: Output, refiner: "Refine | None" = None) -> None:
        self._runner, self._output, self._refiner = runner, output, refiner
        self.classes: tuple[str, ...] = runner.detector.spec.classes
        self.category_ids = output.category_ids  # the dataset's own, for each class
        self.min_score: float = output.min_score

    def __repr__(self) -> str:
        return f"Model({type(self.detector).__name__}, classes={self.classes}, min_score={self.min_score})"

    @property
    def detector(self) -> "Detector":
        """The torch module, whose `forward` takes a batch of resized images."""
        return self._runner.detector

    @property
    def hardware(self) -> "Hardware":
        """Its `device` and `precision`, and a `note` if the machine has a GPU that cannot be used."""
        return self._runner.hardware

    @overload
    def predict(self, images: ImageLike, min_score: float | None = None) -> Detections: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, images: Iterable[ImageLike], min_score: float | None = None) -> list[Detections]: ...

    def predict(
        self, images: ImageLike | Iterable[ImageLike], min_score: float | None = None
    ) -> Detections | list[Detections]:
        """The boxes that score at least `min_score` in a file, a PIL image or an RGB array. A list gives a list."""
        if min_score is not None and not 0 <= min_score <= 1:
            raise UserError(f"min_score={min_score} is not a number from 0 to 1. Give one, or None for the run's own.")
        if not isinstance(images, Iterable) or isinstance(images, str | bytes | np.ndarray):
            return self._predict([_picture(images)], min_score)[0]
        batches = chunks(map(_picture, images), self._runner.batch_size)
        return [found for pictures in batches for found in self._predict(pictures, min_score)]

    def _predict(self, pictures: Sequence[PIL.Image.Image], min_score: float | None) -> list[Detections]:
        images = tuple(Image(at, "", Path("the image"), *picture.size) for at, picture in enumerate(pictures))
        return [
            Detections(
                xyxy=np.array([box.xyxy for box in found.boxes], np.float32).reshape(-1, 4),
                confidence=np.array([box.score for box in found.boxes], np.float32),
                class_id=np.array([box.label for box in found.boxes], np.int64),
            )
            for found in self.label(images, min_score, load=lambda image: pictures[int(image.id)])
        ]

    def label(
        self,
        images: Images,
        min_score: float | None = None,
        title: str | None = None,
        load: Callable[[Image], PIL.Image.Image] | None = None,
    ) -> Images:
        """Like `predict`, on gipl's own image records. With a `title`, it shows its progress."""
        from gipl.inference.detect import detect

        output, threshold = self._output, self.min_score if min_score is None else min_score
        return detect(self._runner, images, output.nms, output.max_detections, title, threshold, load, [self._refiner])[
            0
        ]

    def choose_threshold(self, examples: Sequence[ImageLike]) -> None:
        """Set `min_score` from some of your images, for a detector without a second stage. It takes no labels."""
        count, best = min(len(examples), THRESHOLD_IMAGES), Images()
        for picture in (_picture(examples[at * len(examples) // count]) for at in range(count)):
            best += self.rank((Image(0, "", Path(), *picture.size),), 1, load=partial(_already_loaded, picture))
        self.min_score = choose_min_score(best, trained_on=False)

    def rank(
        self,
        images: Images,
        max_detections: int,
        title: str | None = None,
        load: Callable[[Image], PIL.Image.Image] | None = None,
    ) -> Images:
        """Each image's best boxes, whatever their scores, as AP needs them."""
        from gipl.inference.detect import detect

        return detect(self._runner, images, self._output.nms, max_detections, title, None, load, [self._refiner])[0]


def _already_loaded(picture: PIL.Image.Image, _: Image) -> PIL.Image.Image:
    return picture


def _picture(given: object) -> PIL.Image.Image:
    if isinstance(given, PIL.Image.Image | np.ndarray):
        return as_rgb(given)
    if not isinstance(given, str | os.PathLike):
        raise UserError(f"A {type(given).__name__} is not an image. Give a path, a PIL image or a numpy array.")
    if not (path := Path(given).expanduser()).is_file():
        raise UserError(f"{path} is not a file. Give an image, or a list of images.")
    return load_image(Image(0, path.name, path, 0, 0))


def load(
    folder: PathLike,
    *,
    weights: PathLike | None = None,
    refine_weights: Sequence[PathLike] = (),
    refine: RefineChoice = "auto",
    device: Device = "auto",
    allow: str | Sequence[str] = (),
    config_dir: str | Path | None = None,
) -> Model:
    """The model of a finished run.

    `weights` is the path of the run's pretrained weights, if they have moved, and `refine_weights` are those of its
    second stage: the encoder's, and then any segmenter's. If the run's detector is not one of gipl's,
    loading it imports that class, so `allow` must name it. Its module may lie in `config_dir`.

    `refine="none"` leaves out the second stage. `choose_threshold` then fits the threshold to your images.
    """
    allowed = [allow] if isinstance(allow, str) else allow
    return Model(*load_parts(Path(folder).expanduser(), weights, refine_weights, refine, device, allowed, config_dir))
