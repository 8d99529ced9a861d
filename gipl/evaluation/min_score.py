"""The score below which `gipl predict` drops a box, for a detector without a second stage."""

import numpy as np

from gipl.data.records import Images

SHARE, SHARE_IF_TRAINED_ON = 0.35, 0.25  # a detector scores the images that it has trained on higher
QUANTILE = 0.75  # high, so that it holds where many images show no object
WITHOUT_IMAGES = 0.1


def choose_min_score(found: Images, trained_on: bool, in_background: Images = ()) -> float:
    """A share of what a clear object scores. Detectors, and their stages, put that anywhere from 0.01 to 1.

    It is raised if need be, so that nine in ten of the images that are known to be empty get no box. `in_background`
    is what the detector finds in those.
    """
    best, false = (
        [max((box.score or 0 for box in image.boxes), default=0) for image in own] for own in (found, in_background)
    )
    if not best:
        return WITHOUT_IMAGES
    share = (SHARE_IF_TRAINED_ON if trained_on else SHARE) * np.quantile(best, QUANTILE)
    return float(f"{max(share, 1.01 * np.quantile(false or [0], 0.9)):.3g}")
