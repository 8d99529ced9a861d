"""Running a detector on this machine: its device, its mode, its batches, and the cache around its backbone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gipl.chunks import chunks
from gipl.detectors.base import Detector
from gipl.errors import UserError
from gipl.files import digest
from gipl.hub.specs import RESULTS_VERSION
from gipl.nn.batches import to_device
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.frozen_blocks import in_onnxruntime
from gipl.nn.hardware import Hardware
from gipl.nn.loss_term import Term
from gipl.nn.resizing import Picture, resized
from gipl.nn.tensors import Candidates, Example

GPU_BATCH = 8  # images in prediction; it is halved for as long as they do not fit
LOWER_THE_RATES = (
    "Lower the learning rates in use (detector.lr, class_lr, backbone_lr or lora_lr), or use train.precision=float32."
)

Layers = Callable[[Tensor], Tensor]


class Runner:
    """Takes resized images as uint8 tensors on the CPU, each 3 x height x width."""

    def __init__(self, detector: Detector, hardware: Hardware, cache: FeatureCache | None = None) -> None:
        self.detector, self.hardware, self.cache = detector, hardware, cache or FeatureCache()
        self.batch_size = GPU_BATCH if detector.is_batched else 1

    def resize(self, picture: Picture) -> Tensor:
        return resized(picture, self.detector.input_size(*picture.size), self.detector.resampling)

    def features(self, images: Sequence[Tensor], *, recurs: bool = False, cache: bool = True) -> list[Tensor]:
        """Each image's `encode` output. If it `recurs`, as in training, what frozen layers give stays in memory."""
        detector, spec = self.detector, self.detector.spec
        weights = detector.base.identity.digest
        model = [RESULTS_VERSION, spec.target, spec.source, spec.options, spec.image_size, weights]

        def frozen(layers: Layers, *depth: int) -> list[Tensor]:
            def compute(new: Sequence[Tensor]) -> list[Tensor]:
                int8 = in_onnxruntime(detector, model) if weights in self.hardware.int8 else nullcontext()
                with torch.no_grad(), int8, self._evaluating():  # cached features must hold no dropout
                    return self._in_passes(layers, self._inputs(new))

            key = digest([model, self.hardware.arithmetic(weights), *depth])
            return self.cache.get(key, images, compute, recurs) if cache else compute(images)

        if detector.caches_features and detector.is_pretrained("backbone"):
            return frozen(detector.encode)
        if depth := detector.frozen_depth():
            hidden = frozen(partial(detector.encode_until, depth), depth)
            return self._in_passes(partial(detector.encode_from, depth), hidden)
        return self._in_passes(detector.encode, self._inputs(images))

    def _inputs(self, images: Sequence[Tensor]) -> list[Tensor]:
        return [self.detector.pad(to_device(pixels, self.hardware.device)[None] / 255) for pixels in images]

    def _in_passes(self, layers: Layers, inputs: Sequence[Tensor]) -> list[Tensor]:
        outputs = dict[int, Tensor]()
        for group in self.detector.passes([one.shape for one in inputs]):
            batch = torch.cat([inputs[at] for at in group]) if len(group) > 1 else inputs[group[0]]  # without a copy
            outputs.update(zip(group, layers(batch).split(1), strict=True))
        return [outputs[at] for at in range(len(inputs))]

    def loss_terms(self, batch: Sequence[Example], augmented: bool = False) -> dict[str, Term]:
        """An augmented image never comes again, so its features are not cached."""
        features = self.features([example.pixels for example in batch], recurs=True, cache=not augmented)

        def per_image(mean: Tensor) -> Term:
            return Term(len(batch) * mean.reshape(1), mean.new_full([1], len(batch)))

        terms = self.detector.losses(features, batch)
        return {name: term if isinstance(term, Term) else per_image(term) for name, term in terms.items()}

    def losses(self, batch: Sequence[Example]) -> dict[str, Tensor]:
        """The terms of the loss, if this is the whole batch."""
        return {name: term.over(term.count(batch)) for name, term in self.loss_terms(batch).items()}

    def propose(self, images: Sequence[Tensor], recurs: bool = False) -> list[Candidates]:
        """What `forward` gives for each image. The detector keeps its mode."""
        while True:
            try:
                return [one for batch in chunks(images, self.batch_size) for one in self._propose(batch, recurs)]
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size //= 2

    @torch.no_grad()
    def _propose(self, images: Sequence[Tensor], recurs: bool) -> list[Candidates]:
        detector, found = self.detector, dict[int, Candidates]()
        sizes = [(pixels.shape[1], pixels.shape[2]) for pixels in images]
        with self._evaluating():
            features = self.features(images, recurs=recurs)
            for group in detector.passes(sizes, padded=detector.masks_padding):
                together = detector.decode_each([features[at] for at in group], [sizes[at] for at in group])
                found.update({at: together.of_image(row) for row, at in enumerate(group)})
        return [found[at] for at in range(len(images))]

    def candidates(
        self, images: Sequence[Tensor], sizes: Sequence[tuple[int, int]], recurs: bool = False
    ) -> list[Candidates]:
        """Each image's candidates on the device, in the pixels of its original, of the width and height in `sizes`."""
        return [_in_pixels(found, size) for found, size in zip(self.propose(images, recurs), sizes, strict=True)]

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        if not self.detector.training:
            yield
            return
        self.detector.eval()
        try:
            yield
        finally:
            self.detector.train()


def _in_pixels(found: Candidates, size: tuple[int, int]) -> Candidates:
    boxes = found.boxes.float().clamp(0, 1) * to_device(torch.tensor(size * 2), found.boxes.device)
    visible = (boxes[:, 2:] - boxes[:, :2] > 0.1).all(dim=1)
    is_sound = visible.any() & found.boxes.isfinite().all() & found.scores.isfinite().all()
    if not (torch.compiler.is_exporting() or is_sound):
        raise UserError(f"The model's boxes are empty or not finite, so its training diverged. {LOWER_THE_RATES}")
    return replace(found, boxes=boxes).rows(visible.nonzero()[:, 0])
