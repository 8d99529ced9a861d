"""Fitting the second stage to the given boxes, and to what the trained detector finds around them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from gipl.config.method import Proposing
from gipl.config.refine import RefinerSettings
from gipl.data.images import load_image
from gipl.data.records import Images
from gipl.inference.views import Predictor
from gipl.nn.tensors import corners_of, labels_of
from gipl.pseudo.calibrator import observe
from gipl.refine.box_style import COPIES, BoxStyle, jittered
from gipl.refine.classifier import Described, Example
from gipl.refine.encoder import Encoder
from gipl.refine.segmenter import Segmenter
from gipl.terminal import track

LIKELY = 0.06  # half as many proposals again as reach this probability are described
STYLE_BOXES, STYLE_BOXES_PER_IMAGE = 5, 3  # of each class; more would hardly change a median


def describe_examples(
    images: Images, predictor: Predictor, encoder: Encoder, settings: RefinerSettings, proposing: Proposing
) -> tuple[list[Example], Tensor]:
    """Each image's given boxes and best proposals, with soft labels, and the shift of the detector's logits."""
    calibrator, at_given, proposals = observe(
        images, len(images), predictor, proposing, "Proposing for the second stage"
    )
    examples = []
    for image, given, found in track(list(zip(images, at_given, proposals, strict=True)), "Describing the proposals"):
        labels = calibrator.probabilities(image, found)
        count = max(settings.min_proposals, int(1.5 * (labels.sum(dim=1) >= LIKELY).sum()))
        boxes = torch.cat([corners_of(image.objects), found.boxes[:count]])
        if len(boxes):
            described = Described(
                boxes / torch.tensor([image.width, image.height] * 2),
                torch.cat([given.logits, found.logits[:count]]),
                encoder.describer(load_image(image))(boxes),
            )
            labels = torch.cat([one_hot(labels_of(image.objects), labels.shape[1]), labels[:count]])
            examples.append(Example(described, labels, len(image.objects), image.name, bool(image.complete)))
    return examples, calibrator.logit_shift


def measure_style(
    images: Images, classes: int, segmenter: Segmenter | None, settings: RefinerSettings, seed: int
) -> BoxStyle:
    """Shake some given boxes of each class, and let the segmenter restore them."""
    if segmenter is None:
        return BoxStyle(torch.zeros(classes), torch.zeros(classes))
    generator, rows = torch.Generator().manual_seed(seed), []
    for index, chosen in track(_style_boxes(images, classes), "Measuring the margins"):
        objects = tuple(images[index].objects[at] for at in chosen) * COPIES
        outlines = segmenter.outline_boxes(load_image(images[index]), jittered(corners_of(objects), generator))
        rows.append((corners_of(objects), outlines, labels_of(objects)))
    given, outlines, labels = map(torch.cat, zip(*rows, strict=True))
    return BoxStyle.fit(given, outlines, labels, classes, settings.outline_error)


def _style_boxes(images: Images, classes: int) -> Sequence[tuple[int, list[int]]]:
    """The indices of the first `STYLE_BOXES` images of each class, and of some boxes in each."""
    shown, chosen = [0] * classes, []
    for index, image in enumerate(images):
        labels = [box.label for box in image.objects]
        if any(shown[label] < STYLE_BOXES for label in labels):
            chosen.append(
                (index, [at for at, label in enumerate(labels) if labels[:at].count(label) < STYLE_BOXES_PER_IMAGE])
            )
            for label in set(labels):
                shown[label] += 1
    return chosen
