"""Each proposal's probability of being an unlabelled object of each class, from features that any detector gives."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad
from torchvision.ops import box_area

from gipl.config.method import Proposing
from gipl.data.records import Image, Images
from gipl.inference.views import Predictor
from gipl.nn.tensors import corners_of, intersections, labels_of
from gipl.pseudo.proposals import Proposals, propose, vote
from gipl.terminal import track


def _sizes(boxes: Tensor, image: Image) -> Tensor:
    """Log side lengths, relative to the image."""
    return (box_area(boxes) / (image.width * image.height)).log() / 2


class Calibrator:
    """A multinomial logistic regression over the classes and the background."""

    def __init__(self, support: Images, at_given: Sequence[Proposals], settings: Proposing) -> None:
        """`at_given` holds the detector's logits at each support image's given boxes."""
        self.settings, logits = settings, torch.cat([found.logits for found in at_given])
        of_class = one_hot(torch.cat([labels_of(image.objects) for image in support]), logits.shape[1]).float()
        sizes = torch.cat([_sizes(corners_of(image.objects), image) for image in support])
        self.known, self.counts = of_class.any(dim=0), of_class.sum(dim=0).clamp(min=1)
        self.size = sizes @ of_class / self.counts
        squares = ((sizes[:, None] - self.size).square() * of_class).sum(dim=0)
        self.spread = ((squares + settings.size_spread**2) / self.counts).sqrt()
        # If the median given box has a negative logit, all logits are raised until it has 0.
        self.logit_shift = -logits[of_class.bool()].median().clamp(max=0)

    def features(self, image: Image, found: Proposals) -> dict[str, Tensor]:
        """Each feature under the name of the setting that weighs it. Each broadcasts to proposals x classes."""
        boxes, given = found.boxes, corners_of(image.objects)
        others = torch.cat([given, boxes])
        shared = intersections(boxes, others).tril(len(given) - 1)  # with the given boxes and the better proposals
        return {
            "score_weight": found.logits + self.logit_shift,
            "size_weight": (((_sizes(boxes, image)[:, None] - self.size) / self.spread).square() / 2).log1p(),
            "enclosure_weight": pad(shared / box_area(others), (0, 1)).amax(dim=1, keepdim=True),
            "few_boxes_weight": 1 / self.counts,  # the fewer boxes a detector has seen, the lower it scores the others
            "bias": torch.ones(1),
        }

    def probabilities(self, image: Image, found: Proposals) -> Tensor:
        """The classes compete with each other and with the background.

        A class that has no given box gets 0, and so does everything in a complete image.
        """
        if image.complete:
            return torch.zeros_like(found.logits)
        terms = (getattr(self.settings, name) * feature for name, feature in self.features(image, found).items())
        log_odds = sum(terms, torch.zeros(1))
        return pad(log_odds.masked_fill(~self.known, -torch.inf), (0, 1)).softmax(dim=1)[:, :-1]


def observe(
    images: Images, support: int, predictor: Predictor, settings: Proposing, title: str
) -> tuple[Calibrator, list[Proposals], list[Proposals]]:
    """One pass over the images, for a calibrator and for each image's logits at its given boxes, and its proposals.

    Only the first `support` images calibrate, since a copy of a given box in a composed scene adds no information.
    """
    at_given, proposals = [], []
    found = predictor.each(images, predictor.views[: None if settings.vote_flips else 1])
    for image, views in zip(track(images, title), found, strict=True):
        at_given.append(vote(corners_of(image.objects), views, settings))
        proposals.append(propose(image, views, settings))
    return Calibrator(images[:support], at_given[:support], settings), at_given, proposals
