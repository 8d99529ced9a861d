"""Running a detector on this machine: its device, its mode, and the cache around its backbone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import PIL.Image
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from gipl.detectors.base import Detector
from gipl.errors import UserError
from gipl.files import digest
from gipl.hub.specs import RESULTS_VERSION
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.hardware import Hardware
from gipl.nn.tensors import Candidates, Example

LOWER_THE_RATES = (
    "Lower the learning rates in use (detector.lr, class_lr, backbone_lr or lora_lr), or use train.precision=float32."
)


class Runner:
    """Takes resized images as uint8 tensors on the CPU, each 3 x height x width."""

    def __init__(self, detector: Detector, hardware: Hardware, cache: FeatureCache | None = None) -> None:
        self.detector, self.hardware, self.cache = detector, hardware, cache or FeatureCache()

    def resize(self, picture: PIL.Image.Image) -> Tensor:
        size = self.detector.input_size(*picture.size)
        return pil_to_tensor(picture.resize(size, self.detector.resampling)).contiguous()

    def features(self, pixels: Tensor, *, recurs: bool = False, cache: bool = True) -> Tensor:
        """The output of `encode`. If the image `recurs`, as in training, a frozen backbone's stays in memory."""
        detector = self.detector

        def encode() -> Tensor:
            return detector.encode(pixels.to(self.hardware.device)[None] / 255)

        if not (detector.caches_features and detector.is_pretrained("backbone")):
            return encode()

        def frozen() -> Tensor:
            with torch.no_grad(), self._evaluating():  # cached features must hold no dropout
                return encode()

        spec = detector.spec
        model = [
            RESULTS_VERSION,
            spec.target,
            spec.source,
            spec.options,
            spec.image_size,
            detector.base.identity.digest,
        ]
        key = digest([model, self.hardware.arithmetic])
        return self.cache.get(key, pixels, frozen, recurs) if cache else frozen()

    def losses(self, batch: Sequence[Example], augmented: bool = False) -> dict[str, Tensor]:
        """An augmented image never comes again, so its features are not cached."""
        features = [self.features(example.pixels, recurs=True, cache=not augmented) for example in batch]
        return self.detector.losses(features, batch)

    @torch.no_grad()
    def propose(self, pixels: Tensor) -> Candidates:
        """What `forward` gives for one image. The detector keeps its mode."""
        with self._evaluating():
            return self.detector.decode(self.features(pixels), (pixels.shape[1], pixels.shape[2])).of_image(0)

    def candidates(self, pixels: Tensor, width: int, height: int) -> Candidates:
        """The candidates on the CPU, in the pixels of the original image, which has this width and height."""
        found = self.propose(pixels)
        boxes = found.boxes.float().cpu().clamp(0, 1) * torch.tensor([width, height, width, height])
        visible = (boxes[:, 2:] - boxes[:, :2] > 0.1).all(dim=1)
        if not (visible.any() and found.boxes.isfinite().all() and found.scores.isfinite().all()):
            raise UserError(f"The model's boxes are empty or not finite, so its training diverged. {LOWER_THE_RATES}")
        return replace(found, boxes=boxes).rows(visible)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        if not self.detector.training:
            yield
            return
        self.detector.eval()
        yield
        self.detector.train()
