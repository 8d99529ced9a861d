"""The adapter: a pretrained transformer, with a new class layer that scores each class by its own sigmoid."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from gipl.detectors.base import Detector
from gipl.detectors.detr.families import FAMILIES
from gipl.errors import UserError
from gipl.hub.specs import ModelSpec
from gipl.hub.weights import Pretrained
from gipl.nn.batches import normalised
from gipl.nn.loss_term import Term, joined_terms
from gipl.nn.pretrained import load_network, read_preprocessor
from gipl.nn.set_loss import set_loss
from gipl.nn.sizes import MEAN, STD, scale_for
from gipl.nn.tensors import Candidates, Example

PRIOR = 0.01  # the score at which every class starts


class Detr(Detector):
    blocks = r".*\.(layer\d|layers?)\.\d+"
    rare_operators = ("aten::grid_sampler_2d_backward",)

    def __init__(self, spec: ModelSpec, base: Pretrained) -> None:
        super().__init__(spec, base)
        if spec.prompts:
            raise UserError("DETR and its relatives are closed-set and read no prompts. Leave detector.prompt null.")
        net = load_network(base, *FAMILIES)
        self.family = family = FAMILIES[type(net).__name__](net.config)
        for name, module in family.modules(net).items():
            self.add_module(name, module)
        self.class_layer = nn.Linear(family.width, len(spec.classes))
        nn.init.normal_(self.class_layer.weight, std=0.01)
        nn.init.constant_(self.class_layer.bias, torch.tensor(PRIOR).logit().item())

        self.groups = {**family.groups(self), "classes": ("class_layer.",)}
        self.lora_layers, self.default_size = family.lora_layers, family.default_size
        self.caches_features, self.masks_padding = hasattr(self, "backbone"), family.masks_padding
        self.normalises = read_preprocessor(base).get("do_normalize", family.normalises)

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        # Whole strides leave few distinct shapes, each of which costs a CPU time and memory to prepare for.
        scale, stride = scale_for(width, height, self.image_size), self.family.stride
        sides = (self.image_size,) * 2 if self.family.square else (width * scale, height * scale)
        return stride * max(1, round(sides[0] / stride)), stride * max(1, round(sides[1] / stride))

    def encode(self, pixels: Tensor) -> Tensor:
        pixels = normalised(pixels, MEAN, STD) if self.normalises else pixels
        if not self.caches_features:
            return pixels
        with self.autocast():
            maps = self.get_submodule("backbone")(pixels, torch.ones_like(pixels[:, 0]))
        return maps[-1][0].to(self.precision).contiguous()

    def decode(self, features: Tensor, size: tuple[int, int]) -> Candidates:
        return self.decode_each([features], [size])

    def decode_each(self, features: Sequence[Tensor], sizes: Sequence[tuple[int, int]]) -> Candidates:
        states, boxes, _ = self.family.run(self, [own.float() for own in features])
        scores = self.class_layer(states[-1]).sigmoid()
        return Candidates(_corners(boxes[-1]), scores, nn.functional.normalize(states[-1], dim=-1))

    def losses(self, features: Sequence[Tensor], batch: Sequence[Example]) -> dict[str, Term]:
        """The mean over the decoder's layers and any proposals."""
        groups = self.passes([example.size for example in batch], padded=self.masks_padding)
        outputs = [self.family.run(self, [features[at].float() for at in group]) for group in groups]
        batch = [batch[at] for group in groups for at in group]
        logits = self.class_layer(torch.cat([one.states for one in outputs], dim=1))
        losses = [set_loss(logits, _corners(torch.cat([one.boxes for one in outputs], dim=1)), batch)]
        # The pretrained class scores choose the queries, so their maximum is trained as objectness.
        if proposals := [one.proposals for one in outputs if one.proposals]:
            old_logits, centred = (torch.cat(part).float() for part in zip(*proposals, strict=True))
            one_class = [
                replace(example, labels=torch.zeros_like(example.labels), ignored_classes=()) for example in batch
            ]
            losses.append(set_loss(old_logits.amax(dim=-1, keepdim=True), _corners(centred), one_class))
        return {name: term.times(1 / len(term.sums)) for name, term in joined_terms(losses).items()}


def _corners(centred: Tensor) -> Tensor:
    return box_convert(centred, "cxcywh", "xyxy")
