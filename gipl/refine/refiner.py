"""The second stage at prediction: from a picture and the detector's candidates to better candidates."""

from dataclasses import dataclass
from pathlib import Path

import PIL.Image
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from gipl.config.method import Proposing
from gipl.config.refine import RefinerSettings
from gipl.data.records import Image
from gipl.files import atomic_write
from gipl.hub.weights import Pretrained
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.hardware import Hardware
from gipl.nn.tensors import Candidates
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

    def __call__(self, picture: PIL.Image.Image, candidates: Candidates) -> Candidates:
        found = propose(Image(0, "", Path(), *picture.size), [candidates], self.proposing)
        _, probabilities = self.classify(picture, found)
        scores = torch.cat([probabilities, UNSEEN * found.logits[len(probabilities) :].sigmoid()])
        return Candidates(self._tighten(picture, found.boxes, scores), scores, torch.empty(len(scores), 0))

    def classify(self, picture: PIL.Image.Image, found: Proposals) -> tuple[Described, Tensor]:
        """Go down the detector's ranking, past `min_proposals`, for as long as objects keep turning up."""
        describe, size = self.models.encoder.describer(picture), torch.tensor(picture.size * 2)
        descriptors = describe(found.boxes[: self.settings.min_proposals])
        while True:
            count = len(descriptors)
            described = Described(found.boxes[:count] / size, found.logits[:count], descriptors)
            probabilities = self.classifier.probabilities(described, self.settings)
            if count == len(found.boxes) or probabilities[-BATCH:].max() < self.settings.min_score:
                return described, probabilities
            descriptors = torch.cat([descriptors, describe(found.boxes[count : count + BATCH])])

    def _tighten(self, picture: PIL.Image.Image, boxes: Tensor, scores: Tensor) -> Tensor:
        best, labels = scores.max(dim=1)
        likely = (best >= self.settings.tighten_from).nonzero()[:, 0]
        if not (self.models.segmenter and len(likely)):
            return boxes
        outlines = self.models.segmenter.outline_boxes(picture, boxes[likely])
        tightened = self.style.tighten(boxes[likely], outlines, labels[likely])
        tightened = tightened.clamp(min=0).minimum(torch.tensor(picture.size * 2))
        is_box = (tightened[:, 2:] - tightened[:, :2] > 0.1).all(dim=1)
        return boxes.index_copy(0, likely[is_box], tightened[is_box])


def save_refiner(path: Path, classifier: Classifier, style: BoxStyle) -> None:
    tensors = {name: tensor.clone().contiguous() for name, tensor in {**vars(classifier), **vars(style)}.items()}
    with atomic_write(path) as draft:
        draft.write_bytes(save(tensors))


def load_refiner(path: Path, models: Models, settings: RefinerSettings, proposing: Proposing) -> Refiner:
    tensors = load_file(path)
    style = BoxStyle(tensors.pop("margins"), tensors.pop("weights"))
    return Refiner(models, Classifier(**tensors), style, settings, proposing)
