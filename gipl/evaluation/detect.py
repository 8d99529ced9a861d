"""Prediction over many images."""

from dataclasses import replace

from gipl.data.records import Images
from gipl.detectors.base import Detector
from gipl.detectors.views import View, Viewer
from gipl.terminal import track


def detect(detector: Detector, images: Images, nms: float, max_detections: int, title: str) -> Images:
    """The same images, with the detector's boxes in place of their own."""
    viewer = Viewer(detector, cache_bytes=0)
    return tuple(
        replace(image, boxes=viewer.candidates(image, View()).detections(nms, max_detections))
        for image in track(images, title)
    )
