"""How likely each proposal is to be an unlabelled object of each class, from a few cues that any detector gives."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad
from torchvision.ops import box_area

from gipl.data.records import Image, Images
from gipl.detectors.tensors import corners_of, intersections, labels_of
from gipl.pseudo.proposals import Proposals

# Log odds for each unit of a cue. `benchmarks/fit_odds.py` fits them.
WEIGHTS = {"score": 1.6, "size": -0.8, "group": -2.6, "few": 0.9, "base": 0.0}
SIZE_SPREAD = 0.3  # in log side length, of a class with one given box; more of them bring their own spread


def _sizes(boxes: Tensor, image: Image) -> Tensor:
    """Log side lengths, relative to the image."""
    return (box_area(boxes) / (image.width * image.height)).log() / 2


class Odds:
    def __init__(self, support: Images, at_given: Sequence[Proposals]) -> None:
        """`at_given` is what the detector makes of each support image's given boxes."""
        logits = torch.cat([found.logits for found in at_given])
        of_class = one_hot(torch.cat([labels_of(image.objects) for image in support]), logits.shape[1]).float()
        sizes = torch.cat([_sizes(corners_of(image.objects), image) for image in support])
        self.known, self.counts = of_class.any(dim=0), of_class.sum(dim=0).clamp(min=1)
        self.size = sizes @ of_class / self.counts
        squares = ((sizes[:, None] - self.size).square() * of_class).sum(dim=0)
        self.spread = ((squares + SIZE_SPREAD**2) / self.counts).sqrt()
        # A detector whose scores are low even on the given boxes is judged by those.
        self.lift = -logits[of_class.bool()].median().clamp(max=0)

    def cues(self, image: Image, found: Proposals) -> dict[str, Tensor]:
        """Each broadcasts to proposals by classes."""
        boxes, given = found.boxes, corners_of(image.objects)
        others = torch.cat([given, boxes])
        shared = intersections(boxes, others).tril(len(given) - 1)  # with the given boxes and the better proposals
        return {
            "score": found.logits + self.lift,
            "size": (((_sizes(boxes, image)[:, None] - self.size) / self.spread).square() / 2).log1p(),
            "group": pad(shared / box_area(others), (0, 1)).amax(dim=1, keepdim=True),
            "few": 1 / self.counts,  # the fewer boxes it has learned from, the lower a detector scores the others
            "base": torch.ones(1),
        }

    def probabilities(self, image: Image, found: Proposals) -> Tensor:
        """The classes compete with each other and with the background. One that has no given box gets 0."""
        odds = sum((WEIGHTS[name] * cue for name, cue in self.cues(image, found).items()), torch.zeros(1))
        return pad(odds.masked_fill(~self.known, -torch.inf), (0, 1)).softmax(dim=1)[:, :-1]
