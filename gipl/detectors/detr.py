"""DETR, with a new class layer that scores each class by its own sigmoid."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert
from torchvision.transforms.v2.functional import normalize
from transformers import DetrForObjectDetection

from gipl.detectors.base import Detector
from gipl.detectors.hardware import Hardware
from gipl.detectors.pretrained import load_network
from gipl.detectors.set_loss import over_layers, set_loss
from gipl.detectors.sizes import MEAN, STD, STRIDE, scale_for
from gipl.detectors.tensors import Candidates, Example
from gipl.errors import UserError
from gipl.runs.specs import ModelSpec
from gipl.runs.weights import Pretrained

PRIOR = 0.01  # the score at which every class starts


class _GivenFeatures(nn.Module):
    """Takes the backbone's place inside DETR, whose input is then the backbone's output, and can be cached."""

    def forward(self, features: Tensor, mask: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [(features, mask.bool())]


class Detr(Detector):
    groups: ClassVar = {
        "backbone": ("backbone.",),
        "head": ("transformer.", "box_layers."),
        "classes": ("class_layer.",),
    }
    # The first decoder layer attends to zeros, so adapters on its queries, keys and values would get no gradient.
    lora_layers = r"(?!transformer\.decoder\.layers\.0\.self_attn\.[qkv]_proj).*"
    blocks = r"(backbone\.model\.(layer\d|.*\.layers)|transformer\.(en|de)coder\.layers)\.\d+"

    def __init__(self, spec: ModelSpec, base: Pretrained, hardware: Hardware) -> None:
        super().__init__(spec, base, hardware)
        if spec.prompts:
            raise UserError("DETR is closed-set and reads no prompts. Leave detector.prompt null.")
        net = load_network(base, DetrForObjectDetection)
        self.backbone, net.model.backbone = net.model.backbone, _GivenFeatures()
        self.transformer, self.box_layers = net.model, net.bbox_predictor
        self.candidate_count = net.config.num_queries
        self.class_layer = nn.Linear(net.config.d_model, len(spec.classes))
        nn.init.normal_(self.class_layer.weight, std=0.01)
        nn.init.constant_(self.class_layer.bias, torch.tensor(PRIOR).logit().item())

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        scale = scale_for(width, height, self.spec.image_size)
        # Whole strides leave few distinct shapes, each of which costs a CPU time and memory to prepare for.
        return STRIDE * max(1, round(width * scale / STRIDE)), STRIDE * max(1, round(height * scale / STRIDE))

    def losses(self, batch: Sequence[Example]) -> dict[str, Tensor]:
        """The mean over the decoder's layers, each of which is taught to give the answer."""
        logits, boxes, _ = zip(*(self(example.pixels) for example in batch), strict=True)
        layers = [set_loss(*layer, batch) for layer in zip(torch.stack(logits, 1), torch.stack(boxes, 1), strict=True)]
        return over_layers(layers, torch.mean)

    def propose(self, pixels: Tensor) -> Candidates:
        logits, boxes, embeddings = self(pixels)
        return Candidates(boxes[-1], logits[-1].sigmoid(), nn.functional.normalize(embeddings[-1], dim=-1))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits, boxes and embeddings after each decoder layer. One image at a time, so that none is padded."""
        features = self.backbone_features(self._last_feature_map, pixels).float()
        with self.hardware.autocast():
            output = self.transformer(pixel_values=features, output_hidden_states=True)
        earlier = [self.transformer.decoder.layernorm(state.float()) for state in output.decoder_hidden_states[1:-1]]
        states = torch.cat([*earlier, output.last_hidden_state.float()])
        return self.class_layer(states), box_convert(self.box_layers(states).sigmoid(), "cxcywh", "xyxy"), states

    def _last_feature_map(self, pixels: Tensor) -> Tensor:
        return self.backbone(normalize(pixels, MEAN, STD), torch.ones_like(pixels[:, 0]))[-1][0]
