"""Telling which generated images are no use before any is labelled: those that repeat a source, or leave the domain."""

from collections.abc import Sequence

import PIL.Image
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d
from torchvision.transforms.v2.functional import pil_to_tensor

from gipl.data.images import load_image
from gipl.data.records import Image, Images
from gipl.detectors.views import View, Viewer
from gipl.terminal import track

REPEAT, DRIFT = "repeats a support image", "drifts from the domain"
SIDE, BLOCK = 128, 4
NEW_ENOUGH = 0.5  # in the image's standard deviations: some block must differ by this much
SAMPLE = 20_000  # the most candidates of the support images that are held
FARTHEST = 1.7  # in `Domain.distance`. With OWL-ViT, other images of a support set's own dataset come to 0.3 to 1.6


def _thumbnail(image: Image) -> Tensor:
    """Without its brightness and contrast, a change of which makes no new scene."""
    grey = pil_to_tensor(load_image(image).convert("L").resize((SIDE, SIDE), PIL.Image.Resampling.BOX)).float()
    return (grey - grey.mean()) / grey.std().clamp(min=1)


def repeats(image: Image, thumbnails: Tensor) -> bool:
    own = _thumbnail(image)
    differences = (avg_pool2d((thumbnails - view).abs(), BLOCK) for view in (own, own.flip(-1)))
    return any(difference.flatten(1).amax(dim=1).min() < NEW_ENOUGH for difference in differences)


class Domain:
    """What the detector's candidates look like in the support images."""

    def __init__(self, support: Images, viewer: Viewer) -> None:
        self.viewer, dice = viewer, torch.Generator().manual_seed(0)
        seen = (viewer.candidates(image, View()).embeddings for image in support)
        self.known = torch.cat(
            [own[torch.randperm(len(own), generator=dice)[: 1 + SAMPLE // len(support)]] for own in seen]
        )
        self.spread = (self.known - self.known.mean(dim=0)).square().sum(dim=1).mean().clamp(min=1e-12)

    def distance(self, image: Image) -> float:
        """From a typical candidate of the image to the nearest known one, over the spread of those."""
        nearest = torch.cdist(self.viewer.candidates(image, View()).embeddings, self.known).amin(dim=1)
        return float(nearest.median() ** 2 / self.spread)


def screen(support: Images, generated: Images, viewer: Viewer) -> Sequence[str | None]:
    """For each generated image, why it is rejected. One that came with boxes is made of support images, and stays."""
    if all(image.objects for image in generated):
        return [None] * len(generated)
    thumbnails, domain = torch.stack([_thumbnail(image) for image in support]), Domain(support, viewer)

    def verdict(image: Image) -> str | None:
        if image.objects:
            return None
        return REPEAT if repeats(image, thumbnails) else DRIFT if domain.distance(image) > FARTHEST else None

    return [verdict(image) for image in track(generated, "Screening the generated images")]
