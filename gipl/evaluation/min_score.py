"""The score below which `gipl predict` drops a box, for a detector without a second stage. It takes no labels."""

import numpy as np

from gipl.data.records import Images

SHARE, SHARE_IF_TRAINED_ON = 0.35, 0.25  # a detector scores the images that it has trained on higher
QUANTILE = 0.75  # high, so that it holds where many images show no object
WITHOUT_IMAGES = 0.1


def choose_min_score(found: Images, trained_on: bool) -> float:
    """A share of what a clear object scores. Detectors, and their stages, put that anywhere from 0.01 to 1."""
    if not (best := [max((box.score or 0 for box in image.boxes), default=0) for image in found]):
        return WITHOUT_IMAGES
    return float(f"{(SHARE_IF_TRAINED_ON if trained_on else SHARE) * np.quantile(best, QUANTILE):.3g}")
