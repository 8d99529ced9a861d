"""DiffusionDet behind the detectors' interface."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import ClassVar

import PIL.Image
import torch
from torch import Tensor, nn
from torchvision.transforms.v2.functional import normalize
from transformers.initialization import no_init_weights

from gipl.detectors.base import Detector
from gipl.detectors.checkpoints import read_tensors
from gipl.detectors.diffusiondet.diffusion import Draw, Guess, noisy_boxes, sample
from gipl.detectors.diffusiondet.matching import match
from gipl.detectors.diffusiondet.network import OFFICIAL, TORCHVISION, TRANSFORMERS, Network, Size
from gipl.detectors.hardware import Hardware
from gipl.detectors.limits import pooled_steps
from gipl.detectors.pretrained import read_checkpoint
from gipl.detectors.set_loss import over_layers, set_loss
from gipl.detectors.sizes import MEAN, STD, extent, padded, scale_for
from gipl.detectors.tensors import Candidates, Example
from gipl.errors import UserError
from gipl.runs.specs import ModelSpec
from gipl.runs.weights import Pretrained

RESNET = tuple(f"net.resnet.layer{number}." for number in (2, 3, 4))  # the stem and the first stage never train
stage_loss = partial(set_loss, matcher=match, l1_of="xyxy")


class DiffusionDet(Detector):
    groups: ClassVar = {"backbone": RESNET, "head": ("net.pyramid.", "net.head."), "classes": ("net.class_layers.",)}
    lora_layers = ".*"
    blocks = r"net\.(resnet\.layer\d|head\.stages)\.\d+"
    resampling = PIL.Image.Resampling.BILINEAR
    size = Size()

    def __init__(self, spec: ModelSpec, base: Pretrained, hardware: Hardware) -> None:
        super().__init__(spec, base, hardware)
        if spec.prompts:
            raise UserError("DiffusionDet is closed-set and reads no prompts. Leave detector.prompt null.")
        self.proposals = spec.options["proposals"]
        self.candidate_count = self.proposals * pooled_steps(spec)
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
        scale = scale_for(width, height, self.spec.image_size)
        return max(1, int(width * scale + 0.5)), max(1, int(height * scale + 0.5))

    def losses(self, batch: Sequence[Example]) -> dict[str, Tensor]:
        """The sum over the stages, each of which is taught to give the answer."""
        images = [example.pixels for example in batch]
        boxes, times = zip(*(noisy_boxes(example.boxes, self.proposals) for example in batch), strict=True)
        stages = self(images, self.maps(images), torch.stack(boxes), times)
        return over_layers([stage_loss(stage.logits, stage.boxes, batch) for stage in stages], torch.sum)

    def propose(self, pixels: Tensor) -> Candidates:
        dice = torch.Generator().manual_seed(0)  # so an image gets the same boxes, whatever came before it
        return self.propose_all([pixels], [lambda rows: torch.randn(rows, 4, generator=dice)])[0]

    def propose_all(self, images: Sequence[Tensor], draws: Sequence[Draw]) -> list[Candidates]:
        """Each step reports as many of its best box-class pairs as there are proposals."""
        maps, count = self.maps(images), self.spec.options["sampling_steps"]
        steps = sample(lambda at, time: self(images, maps, at, [time])[-1], draws, self.proposals, count)
        guesses = [guess for _, guess in islice(steps, pooled_steps(self.spec))]
        boxes, logits, features = (torch.stack(part, dim=1) for part in zip(*guesses, strict=True))
        best = logits.flatten(2).topk(self.proposals).indices
        reported = torch.zeros_like(logits, dtype=torch.bool).flatten(2).scatter_(2, best, True).view_as(logits)
        parts = (boxes, logits.sigmoid(), nn.functional.normalize(features, dim=-1), reported, boxes)
        return [Candidates(*(part[index].flatten(0, 1) for part in parts)) for index in range(len(images))]

    def maps(self, images: Sequence[Tensor]) -> list[Tensor]:
        with self.hardware.autocast():
            return self.net.maps(padded([normalize(pixels.to(self.device) / 255, MEAN, STD) for pixels in images]))

    def forward(self, images: Sequence[Tensor], maps: list[Tensor], boxes: Tensor, times: Sequence[int]) -> list[Guess]:
        """What each stage makes of these boxes, which are fractions of their images."""
        sizes = torch.stack([extent(pixels) for pixels in images])[:, None].to(self.device)
        with self.hardware.autocast():
            refined = self.net.head(maps, boxes.to(self.device) * sizes, torch.tensor(times, device=self.device))
        stages = zip(self.net.class_layers, *refined, strict=True)
        return [Guess(boxes / sizes, layer(features), features) for layer, features, boxes in stages]


class FromImageNet(DiffusionDet):
    """Only the ResNet is pretrained. All the rest is new, and so always trains."""

    groups: ClassVar = {"backbone": RESNET, "classes": ("net.pyramid.", "net.head.", "net.class_layers.")}

    def _network(self) -> Network:
        path, net = self.base.path, Network(self.size, len(self.spec.classes))
        tensors = read_tensors(min(path.glob("[!.]*.safetensors")) if path.is_dir() else path)
        layout = TRANSFORMERS if TRANSFORMERS.key("conv1.weight") in tensors else TORCHVISION
        layout.load(net.resnet, tensors, self.base, "an ImageNet ResNet-50")
        return net
