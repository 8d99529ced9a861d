"""Telling which generated images are no use before any is labelled: those that repeat a source, or leave the domain."""

from collections.abc import Sequence

import PIL.Image
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d
from torchvision.transforms.v2.functional import pil_to_tensor

from gipl.config.method import Screening
from gipl.data.images import load_image
from gipl.data.records import Image, Images
from gipl.inference.views import Predictor
from gipl.terminal import track

REPEAT, DRIFT = "repeats a support image", "drifts from the domain"
SIDE, BLOCK = 128, 4
SAMPLE = 20_000  # the most candidates of the support images that are held


def _thumbnail(image: Image) -> Tensor:
    """A grey thumbnail, standardised so that a change of brightness or contrast does not count as a new scene."""
    grey = pil_to_tensor(load_image(image).convert("L").resize((SIDE, SIDE), PIL.Image.Resampling.BOX)).float()
    return (grey - grey.mean()) / grey.std().clamp(min=1)


def repeats(image: Image, thumbnails: Tensor, min_difference: float) -> bool:
    """Whether no block differs from some support image by `min_difference`, in standard deviations of the image."""
    own = _thumbnail(image)
    differences = (avg_pool2d((thumbnails - view).abs(), BLOCK) for view in (own, own.flip(-1)))
    return any(difference.flatten(1).amax(dim=1).min() < min_difference for difference in differences)


class Domain:
    """The embeddings of the detector's candidates in the support images."""

    def __init__(self, support: Images, predictor: Predictor) -> None:
        self.predictor, rng = predictor, torch.Generator().manual_seed(0)
        seen = (predictor.candidates(image).embeddings for image in support)
        self.known = torch.cat(
            [own[torch.randperm(len(own), generator=rng)[: 1 + SAMPLE // len(support)]] for own in seen]
        )
        self.spread = (self.known - self.known.mean(dim=0)).square().sum(dim=1).mean().clamp(min=1e-12)

    def distance(self, image: Image) -> float:
        """The squared median distance from the image's embeddings to the nearest known one, over their variance."""
        nearest = torch.cdist(self.predictor.candidates(image).embeddings, self.known).amin(dim=1)
        return float(nearest.median() ** 2 / self.spread)


def screen(support: Images, generated: Images, predictor: Predictor, settings: Screening) -> Sequence[str | None]:
    """For each generated image, why it is rejected. One that came with boxes is made of support images, and stays."""
    if all(image.objects for image in generated):
        return [None] * len(generated)
    thumbnails, domain = torch.stack([_thumbnail(image) for image in support]), Domain(support, predictor)

    def rejection(image: Image) -> str | None:
        if image.objects:
            return None
        if repeats(image, thumbnails, settings.min_difference):
            return REPEAT
        return DRIFT if domain.distance(image) > settings.max_drift else None

    return [rejection(image) for image in track(generated, "Screening the generated images")]
