"""The second stage at prediction: from a picture and the detector's candidates to better candidates."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from gipl.config.method import Proposing
from gipl.config.refine import RefinerSettings
from gipl.files import atomic_write
from gipl.hub.weights import Pretrained
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.hardware import Hardware
from gipl.nn.loops import repeat
from gipl.nn.resizing import Picture
from gipl.nn.tensors import Candidates, sides_of
from gipl.pseudo.proposals import Proposals, propose
from gipl.refine.box_style import BoxStyle
from gipl.refine.classifier import Classifier, Described
from gipl.refine.encoder import BATCH, Encoder
from gipl.refine.segmenter import Segmenter

UNSEEN = 0.02  # scales the detector's score for the proposals that are not described, so that they rank last


@dataclass(frozen=True)
class Models:
    """The pretrained models, which are the same for every run."""

    encoder: Encoder
    segmenter: Segmenter | None

    @classmethod
    def load(
        cls, weights: tuple[Pretrained, ...], hardware: Hardware, cache: FeatureCache, settings: RefinerSettings
    ) -> "Models":
        """`weights` are the encoder's and, if there is one, the segmenter's."""
        encoder = Encoder(weights[0], hardware, cache, settings)
        return cls(encoder, Segmenter(weights[1], hardware, cache, settings) if weights[1:] else None)


@dataclass(frozen=True)
class Refiner:
    models: Models
    classifier: Classifier
    style: BoxStyle
    settings: RefinerSettings
    proposing: Proposing

    def __call__(self, picture: Picture, candidates: Candidates) -> Candidates:
        found = propose(None, [candidates], self.proposing)
        _, probabilities = self.classify(picture, found)
        described = torch.arange(probabilities.shape[0])
        scores = (UNSEEN * found.logits.sigmoid()).index_put((described,), probabilities)
        return Candidates(self._tighten(picture, found.boxes, scores), scores, scores[:, :0])

    def classify(self, picture: Picture, found: Proposals) -> tuple[Described, Tensor]:
        """Go down the detector's ranking, past `min_proposals`, for as long as objects keep turning up."""
        describe, size = self.models.encoder.describer(picture), torch.tensor(picture.size * 2)
        ranks = torch.arange(found.boxes.shape[0])

        def next_boxes(start: int, count: int) -> Tensor:
            return found.boxes[(ranks >= start) & (ranks < start + count)]

        def described(descriptors: Tensor) -> Described:
            rows = torch.arange(descriptors.shape[0])
            return Described(found.boxes[rows] / size, found.logits[rows], descriptors)

        def rate(descriptors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            count = descriptors.shape[0]
            probabilities = self.classifier.probabilities(described(descriptors), self.settings)
            is_object = probabilities.amax(dim=1) >= self.settings.min_score
            is_late = torch.arange(count) >= count - BATCH
            return (is_object & is_late).any() & (ranks[-1] >= count), descriptors, probabilities

        def go_on(descriptors: Tensor, _: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            return rate(torch.cat([descriptors, describe(next_boxes(descriptors.shape[0], BATCH))]))

        descriptors, probabilities = repeat(go_on, *rate(describe(next_boxes(0, self.settings.min_proposals))))
        return described(descriptors), probabilities

    def _tighten(self, picture: Picture, boxes: Tensor, scores: Tensor) -> Tensor:
        best, labels = scores.max(dim=1)
        is_likely = best >= self.settings.tighten_from
        if not (self.models.segmenter and (torch.compiler.is_exporting() or is_likely.any())):
            return boxes
        # An exported graph has no way round the segmenter, so the best box stands in where none is likely.
        rows = (is_likely | (best == best.max())).nonzero()[:, 0]
        tightened = self.style.tighten(
            boxes[rows], self.models.segmenter.outline_boxes(picture, boxes[rows]), labels[rows]
        )
        tightened = tightened.clamp(min=0).minimum(torch.tensor(picture.size * 2))
        is_kept = is_likely[rows] & (sides_of(tightened) > 0.1).all(dim=1)
        return boxes.index_put((rows,), tightened.where(is_kept[:, None], boxes[rows]))


def save_refiner(path: Path, classifier: Classifier, style: BoxStyle) -> None:
    tensors = {name: tensor.clone().contiguous() for name, tensor in {**vars(classifier), **vars(style)}.items()}
    with atomic_write(path) as draft:
        draft.write_bytes(save(tensors))


def load_refiner(path: Path, models: Models, settings: RefinerSettings, proposing: Proposing) -> Refiner:
    tensors = load_file(path)
    style = BoxStyle(tensors.pop("margins"), tensors.pop("weights"))
    return Refiner(models, Classifier(**tensors), style, settings, proposing)
