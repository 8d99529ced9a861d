"""The default score threshold of a detector without a second stage."""

from gipl.data.records import Images
from gipl.data.task import MAX_EMPTY
from gipl.evaluation.min_score import choose_min_score
from gipl.inference.detect import detect
from gipl.inference.runner import Runner


def detector_min_score(runner: Runner, images: Images, support: Images, nms: float, title: str | None = None) -> float:
    """From the best score in each of the `images`, and in the background images of the `support` that it trained on."""
    [found] = detect(runner, images, nms, 1, title if images else None)
    empty = tuple(image for image in support if image.complete and not image.boxes)
    [false] = detect(runner, empty[:MAX_EMPTY], nms, 1)
    return choose_min_score(found, any(image in support for image in images), false)
