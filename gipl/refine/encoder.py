"""Describing boxes with a frozen DINOv2, which has learned nothing from the detector or the class names."""

import math
from collections.abc import Callable

import PIL.Image
import torch
from torch import Tensor
from torchvision.ops import roi_align

from gipl.config.refine import RefinerSettings
from gipl.data.images import without_pillows_limit
from gipl.hub.refine_weights import encoder_class
from gipl.hub.weights import Pretrained
from gipl.nn import attention
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.hardware import Hardware
from gipl.nn.pretrained import load_model
from gipl.nn.tensors import around, sides_of
from gipl.refine.frozen_model import FrozenModel, grid_for, resized

BATCH = 16
CROP_MARGIN = 1.1
CENTRE_SPREAD = 0.15  # of the Gaussian that pools a crop's patches, as a share of its side
MAX_SIDE = 2400  # px: a larger picture is reduced once, and not for each crop


class Encoder(FrozenModel):
    """A box's descriptor has four parts, each as wide as the model.

    Two come from its own enlarged crop, and show detail: the crop's centre in a middle layer, and in the last. Two come
    from the feature map of the whole picture, and show context: the box's centre, and the box less its surroundings.
    """

    def __init__(self, base: Pretrained, hardware: Hardware, cache: FeatureCache, settings: RefinerSettings) -> None:
        network = load_model(base, encoder_class(base))
        network.config._attn_implementation = attention.NAME
        super().__init__(network, base, hardware, cache)
        self.patch: int = network.config.patch_size
        self.crop_side, self.map_patches = self.patch * round(settings.crop_size / self.patch), settings.map_patches

    def describer(self, picture: PIL.Image.Image) -> Callable[[Tensor], Tensor]:
        """A function from N boxes, in the picture's pixels, to their descriptors: N x 4 x width, in float16."""
        columns, rows = grid_for(picture, self.map_patches)
        feature_map = self.cached(self._map, resized(picture, (columns * self.patch, rows * self.patch))[None])
        size, factor = torch.tensor(picture.size * 2), math.ceil(max(picture.size) / MAX_SIDE)
        reduced = picture.reduce(factor) if factor > 1 else picture

        def of_crops(boxes: Tensor) -> Tensor:
            return self.cached(self._crop_centres, torch.stack([self._crop(reduced, box) for box in boxes]))

        def describe(boxes: Tensor) -> Tensor:
            on_map = (boxes / size * torch.tensor([columns, rows] * 2)).to(feature_map.device)
            parts = [self.in_batches(of_crops, boxes / factor, BATCH), _pooled(feature_map, on_map)]
            return torch.cat(parts, dim=1).half().cpu()

        return describe

    def _crop(self, picture: PIL.Image.Image, box: Tensor) -> Tensor:
        """A long box is stretched halfway to a square. What lies outside the picture is black."""
        sides = sides_of(box[None]).clamp(min=2)
        left, top, right, bottom = around(box[None], CROP_MARGIN * (sides * sides.max()).sqrt())[0].tolist()
        x, y = math.floor(left), math.floor(top)
        with without_pillows_limit:
            crop = picture.crop((x, y, math.ceil(right), math.ceil(bottom)))
        return resized(crop, (self.crop_side, self.crop_side), (left - x, top - y, right - x, bottom - y))

    def _map(self, pixels: Tensor) -> Tensor:
        rows, columns = (side // self.patch for side in pixels.shape[2:])
        patches = self.net(pixels).last_hidden_state[:, -rows * columns :]
        return patches.transpose(1, 2).unflatten(2, (rows, columns))

    def _crop_centres(self, pixels: Tensor) -> Tensor:
        side, layers = self.crop_side // self.patch, self.net(pixels, output_hidden_states=True).hidden_states
        bell = (-((torch.arange(side, device=pixels.device) + 0.5) / side - 0.5).square() / 2 / CENTRE_SPREAD**2).exp()
        weights = torch.outer(bell, bell).flatten()[:, None] / bell.sum() ** 2
        chosen = torch.stack([layers[2 * (len(layers) - 1) // 3], layers[-1]], dim=1)
        return (weights * self.net.get_submodule("layernorm")(chosen[:, :, -(side**2) :].float())).sum(dim=2)


def _pooled(feature_map: Tensor, boxes: Tensor) -> Tensor:
    inside = roi_align(feature_map, [boxes], 4, sampling_ratio=1, aligned=True)
    sides = sides_of(boxes)
    wider = roi_align(feature_map, [around(boxes, sides + (sides / 2).clamp(min=2))], 5, sampling_ratio=1, aligned=True)
    ring = (wider.sum(dim=(2, 3)) - wider[:, :, 1:4, 1:4].sum(dim=(2, 3))) / 16
    return torch.stack([inside[:, :, 1:3, 1:3].mean(dim=(2, 3)), inside.mean(dim=(2, 3)) - ring], dim=1)
