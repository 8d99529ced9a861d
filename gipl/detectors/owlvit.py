"""OWL-ViT and OWLv2: a box and an embedding per image patch, scored against the embeddings of the class prompts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, pad
from torch.nn.functional import normalize as unit_length
from torchvision.ops import box_convert
from transformers import CLIPTokenizer

from gipl.detectors.base import Detector
from gipl.errors import UserError
from gipl.hub.limits import fitted_prompts, patches_per_side
from gipl.hub.specs import ModelSpec
from gipl.hub.weights import Pretrained
from gipl.nn import attention
from gipl.nn.batches import normalised, to_device
from gipl.nn.frozen_blocks import token_stack
from gipl.nn.loss_term import Term
from gipl.nn.pretrained import load_network, load_tokenizer
from gipl.nn.quick_gelu import QuickGelu
from gipl.nn.set_loss import set_loss
from gipl.nn.sizes import extent
from gipl.nn.sparse_backward import with_sparse_backward
from gipl.nn.tensors import Candidates, Example

MEAN, STD = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]
TOWER = "net.owlvit.vision_model."


class OwlVit(Detector):
    groups = {
        "backbone": (TOWER, "net.layer_norm."),
        "text": ("net.owlvit.text_model.", "net.owlvit.text_projection."),
        "head": ("net.class_head.", "net.box_head."),
        "classes": ("class_offsets",),
    }
    lora_layers = r".*\.(q_proj|v_proj|dense\d)"
    blocks = r"net\..*\.encoder\.layers\.\d+"
    caches_features, masks_padding, default_size = True, True, 768
    architecture = "OwlViTForObjectDetection"

    def __init__(self, spec: ModelSpec, base: Pretrained) -> None:
        super().__init__(spec, base)
        self.net = load_network(base, self.architecture)
        self.net.config.vision_config._attn_implementation = attention.NAME
        if self.net.config.vision_config.hidden_act == "quick_gelu":
            for block in self.net.get_submodule(self.net.config.model_type).vision_model.encoder.layers:
                block.mlp.activation_fn = QuickGelu()
        self.tokens = _tokenize(spec, base, self.net.config.text_config)
        # Added to the prompts' embeddings, so that a class can move away from what its name means.
        self.class_offsets = nn.Parameter(torch.zeros(len(spec.classes), self.net.config.projection_dim))
        self.frozen_text: Tensor | None  # the prompts' embeddings, while the text tower is as pretrained
        self.register_buffer("frozen_text", None, persistent=False)
        patch = self.net.config.vision_config.patch_size
        patches = patches_per_side(self.image_size, patch)
        self.side = patches * patch
        self.box_bias = nn.Buffer(self.net.compute_box_bias(patches, patches), persistent=False)

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        return self.side, self.side  # stretched, as in its pretraining

    def pad(self, pixels: Tensor) -> Tensor:
        return pad(pixels, (0, self.side - pixels.shape[3], 0, self.side - pixels.shape[2]))

    def encode(self, pixels: Tensor) -> Tensor:
        depth = self.frozen_depth()
        return self.encode_from(depth, self.encode_until(depth, pixels))

    def frozen_depth(self) -> int:
        changed = (name.removeprefix(TOWER).split(".") for name in self.changed if name.startswith(TOWER))
        blocks = len(self.net.owlvit.vision_model.encoder.layers)
        depths = {"embeddings": 0, "pre_layernorm": 0, "post_layernorm": blocks}
        return min((int(path[2]) if path[0] == "encoder" else depths[path[0]] for path in changed), default=blocks)

    def encode_until(self, depth: int, pixels: Tensor) -> Tensor:
        tower, pixels = self.net.owlvit.vision_model, normalised(self.pad(pixels), MEAN, STD)
        with self.autocast():
            hidden = tower.pre_layernorm(tower.embeddings(pixels, interpolate_pos_encoding=True))
            return token_stack(tower.encoder.layers[:depth], _run_block, hidden.shape[-1])(hidden)

    def encode_from(self, depth: int, hidden: Tensor) -> Tensor:
        tower = self.net.owlvit.vision_model
        with self.autocast():
            for block in tower.encoder.layers[depth:]:
                hidden = _run_block(block, hidden)
            hidden = tower.post_layernorm(hidden)
            return self.net.layer_norm(hidden[:, 1:] * hidden[:, :1]).to(self.precision).contiguous()

    def decode(self, features: Tensor, size: tuple[int, int]) -> Candidates:
        return self.decode_each([features], [size])

    def decode_each(self, features: Sequence[Tensor], sizes: Sequence[tuple[int, int]]) -> Candidates:
        logits, boxes, embeddings = self._heads(torch.cat(list(features)), sizes)
        return Candidates(boxes, logits.sigmoid(), embeddings)

    def losses(self, features: Sequence[Tensor], batch: Sequence[Example]) -> dict[str, Term]:
        logits, boxes, _ = self._heads(torch.cat(list(features)), [example.size for example in batch])
        return set_loss(logits, boxes, batch)

    def precompute(self) -> None:
        if not self.is_pretrained("text"):
            self.frozen_text = None
        elif self.frozen_text is None:
            self.frozen_text = self._text_embeddings().detach()

    def _heads(self, features: Tensor, sizes: Sequence[tuple[int, int]]) -> tuple[Tensor, Tensor, Tensor]:
        """Logits, boxes and embeddings. The boxes are fractions of each image's size, which excludes any padding."""
        queries = (self._text_embeddings() if self.frozen_text is None else self.frozen_text) + self.class_offsets
        head = self.net.class_head
        with self.autocast():
            embeddings = head.dense0(features)
        offsets = with_sparse_backward(self._box_offsets, features, self.net.box_head.parameters())
        embeddings, features = unit_length(embeddings.float(), dim=-1), features.float()
        similarity = embeddings @ unit_length(queries, dim=-1).T
        logits = (similarity + head.logit_shift(features)) * (elu(head.logit_scale(features)) + 1)
        boxes = box_convert((offsets + self.box_bias).sigmoid(), "cxcywh", "xyxy")
        extents = to_device(torch.stack([extent(size) for size in sizes]), boxes.device)
        return logits, boxes / (extents[:, None] / self.side), embeddings

    def _box_offsets(self, features: Tensor) -> Tensor:
        with self.autocast():
            return self.net.box_head(features).float()

    def _text_embeddings(self) -> Tensor:
        tokens = {name: to_device(values, self.class_offsets.device) for name, values in self.tokens.items()}
        return unit_length(self.net.owlvit.text_projection(self.net.owlvit.text_model(**tokens).pooler_output), dim=-1)


class Owlv2(OwlVit):
    architecture = "Owlv2ForObjectDetection"

    def __init__(self, spec: ModelSpec, base: Pretrained) -> None:
        super().__init__(spec, base)
        self.net.owlvit = self.net.owlv2  # the same towers, under another name
        del self.net.owlv2, self.net.objectness_head  # which only picks the boxes to learn from, in its pretraining

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        scale = self.side / max(width, height)  # and then padded to a square, as in its pretraining
        least = self.side // 8  # a sliver is stretched, or every box would lie in the padding
        return max(least, round(scale * width)), max(least, round(scale * height))


def _run_block(block: nn.Module, hidden: Tensor) -> Tensor:
    return block(hidden, None)


def _tokenize(spec: ModelSpec, base: Pretrained, text_config: Any) -> dict[str, Tensor]:
    if len(spec.prompts) != len(spec.classes):
        raise UserError("OWL-ViT needs a prompt for each class. Leave detector.prompt set.")
    tokenizer = load_tokenizer(CLIPTokenizer, base, text_config.vocab_size)
    limit, prompts = text_config.max_position_embeddings, list(fitted_prompts(base.path, spec.prompts))
    tokens = tokenizer(prompts, padding=True, truncation=True, max_length=limit, return_tensors="pt")
    return {name: tokens[name] for name in ("input_ids", "attention_mask")}
