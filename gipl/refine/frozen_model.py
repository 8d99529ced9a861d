"""What the second stage's two pretrained models share: loading, the device, and the feature cache."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

from gipl.files import digest
from gipl.hub.specs import RESULTS_VERSION
from gipl.hub.weights import Pretrained
from gipl.nn.batches import normalised, to_device
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.frozen_blocks import in_onnxruntime
from gipl.nn.hardware import Hardware
from gipl.nn.loops import map_batches
from gipl.nn.onednn_pack import pack_frozen_layers
from gipl.nn.resizing import Picture, resized
from gipl.nn.sizes import MEAN, STD

GPU_BATCH = 128


class FrozenModel:
    def __init__(self, network: torch.nn.Module, base: Pretrained, hardware: Hardware, cache: FeatureCache) -> None:
        self.net = network.to(hardware.device).requires_grad_(False).eval()
        self.base, self.hardware, self.cache = base, hardware, cache
        pack_frozen_layers(self.net, min_rows=1)  # the mask decoder's products are small, but there are many

    @contextmanager
    def running(self) -> Iterator[None]:
        hardware, weights = self.hardware, self.base.identity.digest
        mixed = nullcontext() if hardware.precision == "float32" else torch.autocast(hardware.device, hardware.dtype)
        with torch.no_grad(), mixed, in_onnxruntime(self.net, weights) if weights in hardware.int8 else nullcontext():
            yield

    def cached(self, function: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
        """The function's output for a batch of uint8 images, which it gets normalised and on the device."""

        def compute(_: object) -> list[Tensor]:
            with self.running():
                values = normalised(to_device(pixels, self.hardware.device) / 255, MEAN, STD)
                return [function(values).half().contiguous()]

        weights = self.base.identity.digest
        key = digest([RESULTS_VERSION, function.__qualname__, weights, self.hardware.arithmetic(weights)])
        return self.cache.get(key, [pixels], compute)[0].float()

    def in_batches(self, function: Callable[[Tensor], Tensor], rows: Tensor, cpu_batch: int) -> Tensor:
        """On a CPU all batches have one size, because it compiles and keeps its kernels anew for each."""
        if self.hardware.device == "cpu":
            return map_batches(function, rows, cpu_batch)
        return torch.cat([function(batch) for batch in rows.split(GPU_BATCH)])


def in_cells(picture: Picture, cells: int, side: int) -> Tensor:
    """The picture as a batch of one, resized to a grid of about so many cells, of `side` pixels each."""
    columns, rows = grid_for(*picture.size, cells)
    return resized(picture, (side * columns, side * rows), reducing_gap=3)[None]


def grid_for(width: int, height: int, cells: int) -> tuple[int, int]:
    """The columns and rows of a grid of about so many cells, which are about square."""
    columns = min(cells, max(1, round((cells * width / height) ** 0.5)))
    return columns, max(1, round(cells / columns))
