"""OWL-ViT and OWLv2: a box and an embedding per image patch, scored against the embeddings of the class prompts."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, pad
from torch.nn.functional import normalize as unit_length
from torchvision.ops import box_convert
from torchvision.transforms.v2.functional import normalize
from transformers import CLIPTokenizer, Owlv2ForObjectDetection, OwlViTForObjectDetection

from gipl.detectors import attention
from gipl.detectors.base import Detector
from gipl.detectors.few_rows import on_few_rows
from gipl.detectors.hardware import Hardware
from gipl.detectors.limits import fitted_prompts, patches_per_side
from gipl.detectors.pretrained import load_network, load_tokenizer
from gipl.detectors.set_loss import set_loss
from gipl.detectors.sizes import extent
from gipl.detectors.tensors import Candidates, Example
from gipl.errors import UserError
from gipl.runs.specs import ModelSpec
from gipl.runs.weights import Pretrained

MEAN, STD = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]


class OwlVit(Detector):
    groups: ClassVar = {
        "backbone": ("net.owlvit.vision_model.", "net.layer_norm."),
        "text": ("net.owlvit.text_model.", "net.owlvit.text_projection."),
        "head": ("net.class_head.", "net.box_head."),
        "classes": ("class_offsets",),
    }
    lora_layers = r".*\.(q_proj|v_proj|dense\d)"
    blocks = r"net\..*\.encoder\.layers\.\d+"
    architecture: ClassVar = OwlViTForObjectDetection

    def __init__(self, spec: ModelSpec, base: Pretrained, hardware: Hardware) -> None:
        super().__init__(spec, base, hardware)
        self.net = load_network(base, self.architecture)
        self.net.config.vision_config._attn_implementation = attention.NAME
        self.tokens = _tokenize(spec, base, self.net.config.text_config)
        # Added to the prompts' embeddings, so that a class can move away from what its name means.
        self.class_offsets = nn.Parameter(torch.zeros(len(spec.classes), self.net.config.projection_dim))
        self._pretrained_text: Tensor | None = None
        patch = self.net.config.vision_config.patch_size
        patches = patches_per_side(spec.image_size, patch)
        self.side = patches * patch
        self.candidate_count = patches**2
        self.box_bias = nn.Buffer(self.net.compute_box_bias(patches, patches), persistent=False)

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        return self.side, self.side  # stretched, as in its pretraining

    def losses(self, batch: Sequence[Example]) -> dict[str, Tensor]:
        logits, boxes, _ = self([example.pixels for example in batch])
        return set_loss(logits, boxes, batch)

    def propose(self, pixels: Tensor) -> Candidates:
        logits, boxes, embeddings = self([pixels])
        return Candidates(boxes[0], logits[0].sigmoid(), embeddings[0])

    def forward(self, images: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        features = torch.cat([self.backbone_features(self._patch_features, pixels) for pixels in images])
        queries = self._text_embeddings() + self.class_offsets
        head = self.net.class_head
        with self.hardware.autocast():
            embeddings = head.dense0(features)
        offsets = on_few_rows(self._box_offsets, features, self.net.box_head.parameters())
        embeddings, features = unit_length(embeddings.float(), dim=-1), features.float()
        likeness = embeddings @ unit_length(queries, dim=-1).T
        logits = (likeness + head.logit_shift(features)) * (elu(head.logit_scale(features)) + 1)
        boxes = (offsets + self.box_bias).sigmoid()
        shares = torch.stack([extent(pixels) for pixels in images])[:, None].to(self.device) / self.side  # not padding
        return logits, box_convert(boxes, "cxcywh", "xyxy") / shares, embeddings

    def _box_offsets(self, features: Tensor) -> Tensor:
        with self.hardware.autocast():
            return self.net.box_head(features).float()

    def _patch_features(self, pixels: Tensor) -> Tensor:
        tower = self.net.owlvit.vision_model
        pixels = pad(pixels, (0, self.side - pixels.shape[3], 0, self.side - pixels.shape[2]))
        hidden = tower(pixel_values=normalize(pixels, MEAN, STD), interpolate_pos_encoding=True).last_hidden_state
        hidden = tower.post_layernorm(hidden)
        return self.net.layer_norm(hidden[:, 1:] * hidden[:, :1])

    def _text_embeddings(self) -> Tensor:
        pretrained = self.is_pretrained("text")
        if pretrained and self._pretrained_text is not None:
            return self._pretrained_text.to(self.device)
        tokens = {name: values.to(self.device) for name, values in self.tokens.items()}
        text = unit_length(self.net.owlvit.text_projection(self.net.owlvit.text_model(**tokens).pooler_output), dim=-1)
        self._pretrained_text = text.detach() if pretrained else None
        return text.detach() if pretrained else text


class Owlv2(OwlVit):
    architecture: ClassVar = Owlv2ForObjectDetection

    def __init__(self, spec: ModelSpec, base: Pretrained, hardware: Hardware) -> None:
        super().__init__(spec, base, hardware)
        self.net.owlvit = self.net.owlv2  # the same towers, under another name
        del self.net.owlv2, self.net.objectness_head  # which only picks the boxes to learn from, in its pretraining

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        scale = self.side / max(width, height)  # and then padded to a square, as in its pretraining
        least = self.side // 8  # a sliver is stretched, or every box would lie in the padding
        return max(least, round(scale * width)), max(least, round(scale * height))


def _tokenize(spec: ModelSpec, base: Pretrained, text_config: Any) -> dict[str, Tensor]:
    if len(spec.prompts) != len(spec.classes):
        raise UserError("OWL-ViT needs a prompt for each class. Leave detector.prompt set.")
    tokenizer = load_tokenizer(CLIPTokenizer, base, text_config.vocab_size)
    limit, prompts = text_config.max_position_embeddings, list(fitted_prompts(base.path, spec.prompts))
    tokens = tokenizer(prompts, padding=True, truncation=True, max_length=limit, return_tensors="pt")
    return {name: tokens[name] for name in ("input_ids", "attention_mask")}
