"""Prediction over many images."""

from dataclasses import replace

from gipl.data.images import load_image
from gipl.data.records import Image, Images
from gipl.data.tiles import Window, merge, windows
from gipl.detectors.base import Detector
from gipl.detectors.views import resized
from gipl.terminal import progress


def detect(detector: Detector, images: Images, nms: float, max_detections: int, title: str) -> Images:
    """The same images, with the detector's boxes in place of their own. Each is decoded once, whatever its tiles."""

    def one(image: Image, grid: list[Window]) -> Image:
        picture, found = load_image(image), []
        most = max_detections if len(grid) == 1 else min(max_detections, detector.candidate_count)
        for window in grid:
            part = picture if len(grid) == 1 else picture.crop(window)
            found.append((window, detector.candidates(resized(part, detector), *part.size).detections(nms, most)))
            advance()
        return replace(image, boxes=merge(image, found)[:max_detections])

    grids = [windows(image, detector.spec.tiling) for image in images]
    with progress(title, sum(map(len, grids))) as advance:
        return tuple(map(one, images, grids))
