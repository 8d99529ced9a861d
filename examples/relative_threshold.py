"""A pseudo-labeller of your own. `threshold/relative.yaml` beside this file names it and gives its settings.

gipl train --config-dir examples threshold=relative
gipl train --config-dir examples threshold=relative -m threshold.ratio=0.25,0.5
"""

from dataclasses import dataclass

import torch
from torchvision.ops import box_iou

import gipl


@dataclass
class RelativeThreshold(gipl.Labeller):
    """Keeps the detections that score at least `ratio` times the best detection in their image."""

    ratio: float
    max_boxes: int

    def label(self, images: gipl.Images, predictor: gipl.Predictor, round: gipl.Round) -> list[list[gipl.Box]]:
        labels = []
        for image in images:
            found = predictor.candidates(image).detections(nms=0.5, max_detections=self.max_boxes)
            lowest = self.ratio * (found[0].score or 0) if found else 0
            labels.append([box for box in found if (box.score or 0) >= lowest and not is_given(box, image)])
        return labels


def is_given(box: gipl.Box, image: gipl.Image) -> bool:
    given = torch.tensor([other.xyxy for other in image.boxes]).reshape(-1, 4)
    return bool((box_iou(torch.tensor([box.xyxy]), given) >= 0.5).any())
