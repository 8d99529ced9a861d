"""The baseline's second stage: stock DINOv2 and SAM 2 in float32, under gipl's classifier."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor
from torchvision.ops import masks_to_boxes

from gipl.hub.weights import Pretrained, fetch
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.hardware import Hardware
from gipl.planning.plan import Plan
from gipl.refine.encoder import Encoder
from gipl.refine.refiner import Models


class StockEncoder(Encoder):
    """The same map and crops as gipl's, with all of an image's crops in one batch."""

    def __init__(self, base: Pretrained, plan: Plan) -> None:
        super().__init__(base, Hardware("cpu", "float32"), FeatureCache(), plan.config.refine)
        self.net = transformers.AutoModel.from_pretrained(base.path)

    def in_batches(self, function: Callable[[Tensor], Tensor], rows: Tensor, cpu_batch: int) -> Tensor:
        return function(rows)


class StockSegmenter:
    """SAM 2 as its processor runs it, at 1,024 px. A box is read from the small mask, without enlarging that."""

    def __init__(self, base: Pretrained) -> None:
        self.net = transformers.Sam2Model.from_pretrained(base.path)
        self.processor = transformers.Sam2Processor(transformers.Sam2ImageProcessor())

    @torch.no_grad()
    def outline_boxes(self, picture: Any, boxes: Tensor) -> Tensor:
        inputs = self.processor(images=picture, input_boxes=[boxes.tolist()], return_tensors="pt")
        masks = self.net(**inputs, multimask_output=False).pred_masks[0, :, 0] > 0
        found = masks.flatten(1).any(dim=1)
        outlines = masks_to_boxes(masks[found]) + torch.tensor([0, 0, 1, 1])
        return boxes.index_put((found,), outlines * torch.tensor(picture.size * 2) / masks.shape[-1])


def stock_models(plan: Plan) -> Models:
    encoder, segmenter = map(fetch, plan.refine_weights)
    stock: Any = StockSegmenter(segmenter)
    return Models(StockEncoder(encoder, plan), stock)
