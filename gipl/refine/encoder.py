"""Describing boxes with a frozen DINOv2, which has learned nothing from the detector or the class names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import roi_align

from gipl.config.refine import RefinerSettings
from gipl.hub.refine_weights import encoder_class
from gipl.hub.weights import Pretrained
from gipl.nn import attention
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.frozen_blocks import token_stack
from gipl.nn.hardware import Hardware
from gipl.nn.pretrained import load_model
from gipl.nn.resizing import Picture, cropper
from gipl.nn.tensors import around, sides_of
from gipl.refine.frozen_model import FrozenModel, in_cells

BATCH = 16
CROP_MARGIN = 1.1
CENTRE_SPREAD = 0.15  # of the Gaussian that pools a crop's patches, as a share of its side


class Encoder(FrozenModel):
    """A box's descriptor has four parts, each as wide as the model.

    Two come from its own enlarged crop, and show detail: the crop's centre in a middle layer, and in the last. Two come
    from the feature map of the whole picture, and show context: the box's centre, and the box less its surroundings.
    """

    net: Any

    def __init__(self, base: Pretrained, hardware: Hardware, cache: FeatureCache, settings: RefinerSettings) -> None:
        network = load_model(base, encoder_class(base))
        network.config._attn_implementation = attention.NAME
        super().__init__(network, base, hardware, cache)
        self.patch: int = network.config.patch_size
        self.crop_side, self.map_patches = self.patch * round(settings.crop_size / self.patch), settings.map_patches

    def describer(self, picture: Picture) -> Callable[[Tensor], Tensor]:
        """A function from N boxes, in the picture's pixels, to their descriptors: N x 4 x width, in float16."""
        feature_map = self.cached(self._map, in_cells(picture, self.map_patches, self.patch))
        size, crop = torch.tensor(picture.size * 2), cropper(picture, self.crop_side)
        cells = torch.tensor([feature_map.shape[3], feature_map.shape[2]] * 2)

        def of_crops(boxes: Tensor) -> Tensor:
            sides = sides_of(boxes).clamp(min=2)  # a long box is stretched halfway to a square
            grown = around(boxes, CROP_MARGIN * (sides * sides.amax(dim=1, keepdim=True)).sqrt())
            return self.cached(self._crop_centres, crop(grown))

        def describe(boxes: Tensor) -> Tensor:
            on_map = (boxes / size * cells).to(feature_map.device)
            parts = [self.in_batches(of_crops, boxes, BATCH), _pooled(feature_map, on_map)]
            return torch.cat(parts, dim=1).half().cpu()

        return describe

    def _tokens(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """After two thirds of the blocks, and after all of them."""
        hidden, blocks = self.net.embeddings(pixels), self.net.encoder.layer
        split, width = 2 * len(blocks) // 3, hidden.shape[-1]
        middle = token_stack(blocks[:split], _run_block, width)(hidden)
        return middle, token_stack(blocks[split:], _run_block, width)(middle)

    def _map(self, pixels: Tensor) -> Tensor:
        rows, columns = (side // self.patch for side in pixels.shape[2:])
        patches = self.net.layernorm(self._tokens(pixels)[1])[:, -rows * columns :]
        return patches.transpose(1, 2).unflatten(2, (rows, columns))

    def _crop_centres(self, pixels: Tensor) -> Tensor:
        side = self.crop_side // self.patch
        bell = (-((torch.arange(side, device=pixels.device) + 0.5) / side - 0.5).square() / 2 / CENTRE_SPREAD**2).exp()
        weights = torch.outer(bell, bell).flatten()[:, None] / bell.sum() ** 2
        patches = torch.stack(self._tokens(pixels), dim=1)[:, :, -(side**2) :]
        return (weights * self.net.layernorm(patches.float())).sum(dim=2)


def _run_block(block: nn.Module, hidden: Tensor) -> Tensor:
    return block(hidden)


def _pooled(feature_map: Tensor, boxes: Tensor) -> Tensor:
    inside = roi_align(feature_map, [boxes], 4, sampling_ratio=1, aligned=True)
    sides = sides_of(boxes)
    wider = roi_align(feature_map, [around(boxes, sides + (sides / 2).clamp(min=2))], 5, sampling_ratio=1, aligned=True)
    ring = (wider.sum(dim=(2, 3)) - wider[:, :, 1:4, 1:4].sum(dim=(2, 3))) / 16
    return torch.stack([inside[:, :, 1:3, 1:3].mean(dim=(2, 3)), inside.mean(dim=(2, 3)) - ring], dim=1)
