"""What the second stage's two pretrained models share: loading, the device, and the feature cache."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import PIL.Image
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from gipl.files import digest
from gipl.hub.specs import RESULTS_VERSION
from gipl.hub.weights import Pretrained
from gipl.nn.batches import normalised, to_device
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.hardware import Hardware
from gipl.nn.onednn_pack import pack_frozen_layers
from gipl.nn.sizes import MEAN, STD

GPU_BATCH = 128


class FrozenModel:
    def __init__(self, network: torch.nn.Module, base: Pretrained, hardware: Hardware, cache: FeatureCache) -> None:
        self.net = network.to(hardware.device).requires_grad_(False).eval()
        self.base, self.hardware, self.cache = base, hardware, cache
        pack_frozen_layers(self.net)

    @contextmanager
    def running(self) -> Iterator[None]:
        hardware = self.hardware
        with torch.no_grad(), torch.autocast(hardware.device, hardware.dtype, enabled=hardware.precision != "float32"):
            yield

    def cached(self, function: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
        """The function's output for a batch of uint8 images, which it gets normalised and on the device."""

        def compute(_: object) -> list[Tensor]:
            with self.running():
                values = normalised(to_device(pixels, self.hardware.device) / 255, MEAN, STD)
                return [function(values).half().contiguous()]

        key = digest([RESULTS_VERSION, function.__qualname__, self.base.identity.digest, self.hardware.arithmetic])
        return self.cache.get(key, [pixels], compute)[0].float()

    def in_batches(self, function: Callable[[Tensor], Tensor], rows: Tensor, cpu_batch: int) -> Tensor:
        """On a CPU the last batch is filled up, because it compiles and keeps its kernels anew for every batch size."""
        if self.hardware.device != "cpu":
            return torch.cat([function(batch) for batch in rows.split(GPU_BATCH)])
        filled = torch.cat([rows, rows[[0] * (-len(rows) % cpu_batch)]])
        return torch.cat([function(batch) for batch in filled.split(cpu_batch)])[: len(rows)]


def resized(picture: PIL.Image.Image, size: tuple[int, int], box: tuple[float, ...] | None = None) -> Tensor:
    """The picture, or that box of it, as uint8 RGB of this width and height."""
    return pil_to_tensor(picture.resize(size, PIL.Image.Resampling.BICUBIC, box, reducing_gap=3))  # type: ignore[arg-type]


def grid_for(picture: PIL.Image.Image, cells: int) -> tuple[int, int]:
    """The columns and rows of a grid of about so many cells, which are about square."""
    columns = min(cells, max(1, round((cells * picture.width / picture.height) ** 0.5)))
    return columns, max(1, round(cells / columns))
