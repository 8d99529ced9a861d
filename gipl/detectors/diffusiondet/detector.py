"""DiffusionDet behind the detectors' interface."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import PIL.Image
import torch
from torch import Tensor, nn
from transformers.initialization import no_init_weights

from gipl.detectors.base import Detector
from gipl.detectors.diffusiondet.diffusion import Draw, Guess, noisy_boxes, sample
from gipl.detectors.diffusiondet.matching import DynamicMatcher
from gipl.detectors.diffusiondet.network import OFFICIAL, TORCHVISION, TRANSFORMERS, Network, Size
from gipl.errors import UserError
from gipl.hub.limits import pooled_steps
from gipl.hub.specs import ModelSpec
from gipl.hub.weights import Pretrained
from gipl.nn.batches import normalised, to_device
from gipl.nn.checkpoints import read_tensors
from gipl.nn.loss_term import Term
from gipl.nn.pretrained import read_checkpoint
from gipl.nn.set_loss import set_loss
from gipl.nn.sizes import MEAN, STD, extent, padded, scale_for
from gipl.nn.tensors import Candidates, Example

RESNET = tuple(f"net.resnet.layer{number}." for number in (2, 3, 4))  # the stem and the first stage never train


class DiffusionDet(Detector):
    groups = {"backbone": RESNET, "head": ("net.pyramid.", "net.head."), "classes": ("net.class_layers.",)}
    lora_layers = ".*"
    blocks = r"net\.(resnet\.layer\d|head\.stages)\.\d+"
    resampling = PIL.Image.Resampling.BILINEAR
    rare_operators = ("torchvision::_roi_align_backward",)
    size = Size()

    def __init__(
        self, spec: ModelSpec, base: Pretrained, proposals: int, sampling_steps: int, pool_last_step: bool
    ) -> None:
        super().__init__(spec, base)
        if spec.prompts:
            raise UserError("DiffusionDet is closed-set and reads no prompts. Leave detector.prompt null.")
        self.proposals, self.sampling_steps = proposals, sampling_steps
        self.pooled_steps = pooled_steps(sampling_steps, pool_last_step)
        self.net = self._network()

    def _network(self) -> Network:
        tensors = read_checkpoint(self.base)
        class_bias = tensors.get(OFFICIAL.key("class_layers.0.bias"), torch.empty(1))
        with no_init_weights():
            net = Network(self.size, class_bias.numel())
        OFFICIAL.load(net, tensors, self.base, "DiffusionDet (for a ResNet alone, use detector=diffusiondet_imagenet)")
        net.start_classes(len(self.spec.classes))
        return net

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        scale = scale_for(width, height, self.image_size)
        return max(1, int(width * scale + 0.5)), max(1, int(height * scale + 0.5))

    def decode(self, features: Tensor, size: tuple[int, int]) -> Candidates:
        """Every image starts from the same noise, so it gets the same boxes whatever came before it."""
        generators = [torch.Generator().manual_seed(0) for _ in features]
        return self.denoise(list(features), [partial(_noise, generator) for generator in generators])

    def losses(self, features: Sequence[Tensor], batch: Sequence[Example]) -> dict[str, Term]:
        """The sum over the head's stages. As in the original, the batch is padded to its largest image, unmasked."""
        images = [pixels[0] for pixels in features]
        boxes, times = zip(*(noisy_boxes(example.boxes, self.proposals) for example in batch), strict=True)
        stages = self.refine(images, self.maps(images), torch.stack(boxes), times)
        logits, refined = torch.stack([one.logits for one in stages]), torch.stack([one.boxes for one in stages])
        return set_loss(logits, refined, batch, matcher=DynamicMatcher())

    def denoise(self, images: Sequence[Tensor], draws: Sequence[Draw]) -> Candidates:
        """Each sampling step reports as many of its best box-class pairs as there are proposals."""
        maps = self.maps(images)
        steps = sample(
            lambda at, time: self.refine(images, maps, at, [time])[-1], draws, self.proposals, self.sampling_steps
        )
        guesses = [guess for _, guess in islice(steps, self.pooled_steps)]
        boxes, logits, features = (torch.stack(part, dim=1) for part in zip(*guesses, strict=True))
        best = logits.flatten(2).topk(self.proposals).indices
        reported = torch.zeros_like(logits, dtype=torch.bool).flatten(2).scatter_(2, best, True).view_as(logits)
        parts = (boxes, logits.sigmoid(), nn.functional.normalize(features, dim=-1), reported, boxes)
        return Candidates(*(part.flatten(1, 2) for part in parts))

    def maps(self, images: Sequence[Tensor]) -> list[Tensor]:
        with self.autocast():
            return self.net.maps(padded([normalised(pixels, MEAN, STD) for pixels in images]))

    def refine(self, images: Sequence[Tensor], maps: list[Tensor], boxes: Tensor, times: Sequence[int]) -> list[Guess]:
        """The output of each stage of the head for these boxes, which are fractions of their images."""
        device = maps[0].device
        sizes = to_device(torch.stack([extent((one.shape[1], one.shape[2])) for one in images]), device)[:, None]
        with self.autocast():
            refined = self.net.head(maps, to_device(boxes, device) * sizes, to_device(torch.tensor(times), device))
        stages = zip(self.net.class_layers, *refined, strict=True)
        return [Guess(boxes / sizes, layer(features), features) for layer, features, boxes in stages]


def _noise(generator: torch.Generator, rows: int) -> Tensor:
    return torch.randn(rows, 4, generator=generator)


class FromImageNet(DiffusionDet):
    """Only the ResNet is pretrained. All the rest is new, and so always trains."""

    groups = {"backbone": RESNET, "classes": ("net.pyramid.", "net.head.", "net.class_layers.")}
    class_rows = r"net\.class_layers\..*"

    def _network(self) -> Network:
        path, net = self.base.path, Network(self.size, len(self.spec.classes))
        tensors = read_tensors(min(path.glob("[!.]*.safetensors")) if path.is_dir() else path)
        layout = TRANSFORMERS if TRANSFORMERS.key("conv1.weight") in tensors else TORCHVISION
        layout.load(net.resnet, tensors, self.base, "an ImageNet ResNet-50")
        return net
