"""Transformers' networks, with a loss and a class scorer of our own.

The stock loss gives the proposal head no gradient, and the stock post-processing returns phrases and not classes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import PIL.Image
import torch
from packaging.version import Version
from torch import Tensor, nn
from torchvision.ops import box_convert
from transformers import BertTokenizer
from transformers import __version__ as TRANSFORMERS

from gipl.detectors.base import Detector
from gipl.detectors.grounding_dino.deformable import DeformableSampling
from gipl.detectors.grounding_dino.padding import pad_after_the_backbone
from gipl.errors import UserError
from gipl.hub.specs import ModelSpec
from gipl.hub.weights import Pretrained
from gipl.nn.batches import normalised, padded_with_mask
from gipl.nn.captions import Caption, joined, write_captions
from gipl.nn.hardware import keep_float32
from gipl.nn.loss_term import Term, joined_terms
from gipl.nn.pretrained import load_network, load_tokenizer
from gipl.nn.set_loss import set_loss
from gipl.nn.sizes import MEAN, STD, by_short_side
from gipl.nn.tensors import Candidates, Example

CELL = 8 * 8  # pixels for each cell of the finest map
CLASS_WEIGHT = 0.5  # of the loss, against its weight in the matching


class Layers(NamedTuple):
    """The proposals that became queries, and then the queries after each decoder layer."""

    logits: Tensor  # layers x images x queries x tokens
    boxes: Tensor
    states: Tensor  # of the last layer


class GroundingDino(Detector):
    groups = {
        "backbone": ("net.backbone.",),
        "text": ("net.text_backbone.",),
        "head": (
            *("net.input_proj_vision.", "net.text_projection.", "net.query_position_embeddings.", "net.level_embed"),
            *("net.encoder", "net.enc_output", "net.decoder.", "scorers."),
        ),
        "classes": ("class_offsets",),
    }
    lora_layers = r".*\.(q_proj|v_proj|query|value|value_proj|output_proj|\w*(vision|text)_proj|\w*bbox_embed\..*)"
    blocks = r"net\.(backbone\..*\.blocks|text_backbone\.encoder\.layer|(en|de)coder\.layers)\.\d+"
    resampling = PIL.Image.Resampling.BILINEAR
    masks_padding = True
    rare_operators = ("aten::grid_sampler_2d_backward",)

    def __init__(self, spec: ModelSpec, base: Pretrained) -> None:
        super().__init__(spec, base)
        if Version(TRANSFORMERS) < Version("5.23"):  # a checkout runs on whatever is installed
            raise UserError(
                f'transformers {TRANSFORMERS} computes Grounding DINO wrongly. Run: pip install "transformers>=5.23"'
            )
        whole = load_network(base, "GroundingDinoForObjectDetection", "MMGroundingDinoForObjectDetection")
        config = whole.config
        if not config.two_stage:
            raise UserError(f"The weights {base.identity.weights} make no proposals. Use a model with two_stage.")
        # The box layers stand twice in the stock model. Only the decoder's are kept, so an adapter serves both uses.
        self.net, self.scorers = whole.model, whole.class_embed
        self.net.decoder.class_embed = None
        self.net.backbone.conv_encoder.model.swin.layernorm = nn.Identity()  # unused, and in no checkpoint
        pad_after_the_backbone(self.net)
        keep_float32(self.net.text_projection)
        for layer in self.net.encoder.layers:
            layer.deformable_layer.self_attn.attn = DeformableSampling(layer.deformable_layer.self_attn.attn)
        for layer in self.net.decoder.layers:
            layer.encoder_attn.attn = DeformableSampling(layer.encoder_attn.attn)

        tokenizer = load_tokenizer(BertTokenizer, base, config.text_config.vocab_size)
        self.captions = write_captions(spec.classes, spec.prompts, tokenizer, config.max_text_len, final_stop=True)
        # Added to each class's words where the queries are scored, so that it can move away from what its name means.
        self.class_offsets = nn.Parameter(torch.zeros(len(spec.classes), config.d_model))
        self.queries = config.num_queries

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        width, height = by_short_side(width, height, self.image_size)
        scale = max(1.0, math.sqrt(CELL * self.queries / (width * height)))  # each query starts from a cell of its own
        return math.ceil(scale * width), math.ceil(scale * height)

    def decode(self, features: Tensor, size: tuple[int, int]) -> Candidates:
        return self.decode_each(features.split(1), [size] * len(features))

    def decode_each(self, features: Sequence[Tensor], sizes: Sequence[tuple[int, int]]) -> Candidates:
        by_caption = []
        for caption in self.captions:
            logits, boxes, states = self.layers(features, caption := caption.to(features[0].device))
            embeddings = nn.functional.normalize(states, dim=-1)
            by_caption.append(Candidates(boxes[-1], caption.scores(logits[-1]), embeddings))
        return Candidates.stacked([joined([one.of_image(at) for one in by_caption]) for at in range(len(features))])

    def losses(self, features: Sequence[Tensor], batch: Sequence[Example]) -> dict[str, Term]:
        """The sum over the proposals and the decoder's layers."""
        captions = [caption.to(features[0].device) for caption in self.captions]
        groups = self.passes([example.size for example in batch], padded=True)
        outputs = [[self.layers([features[at] for at in group], caption) for caption in captions] for group in groups]
        by_caption = []
        for caption, own in zip(captions, zip(*outputs, strict=True), strict=True):
            logits, boxes = torch.cat([one.logits for one in own], dim=1), torch.cat([one.boxes for one in own], dim=1)
            named = [caption.of(batch[at]) for group in groups for at in group]
            by_caption.append(set_loss(logits, boxes, named, caption.owned))
        terms = joined_terms(by_caption)
        return {**terms, "class": terms["class"].times(CLASS_WEIGHT)}

    def layers(self, images: Sequence[Tensor], caption: Caption) -> Layers:
        ids, sizes = caption.ids.expand(len(images), -1), [pixels.shape[2:] for pixels in images]
        with self.autocast():
            output = self.net(normalised(padded_with_mask(images)[0], MEAN, STD), ids, pixel_mask=sizes)
        tokens = len(caption.ids)
        chosen = output.enc_outputs_class.amax(dim=-1).topk(self.queries).indices[..., None]
        logits = [output.enc_outputs_class[..., :tokens].take_along_dim(chosen, dim=1).float()]
        boxes = [output.enc_outputs_coord_logits.take_along_dim(chosen, dim=1).float()]

        text = output.encoder_last_hidden_state_text.float() + caption.owned.T @ self.class_offsets[caption.classes]
        states = output.intermediate_hidden_states.transpose(0, 1).float()
        starts = [output.init_reference_points, *output.intermediate_reference_points.transpose(0, 1)[:-1]]
        for scorer, mover, state, start in zip(self.scorers, self.net.decoder.bbox_embed, states, starts, strict=True):
            logits.append(scorer(state, text, torch.ones_like(ids, dtype=torch.bool))[..., :tokens])
            boxes.append(mover(state) + start.float().logit(eps=1e-5))
        return Layers(torch.stack(logits), box_convert(torch.stack(boxes).sigmoid(), "cxcywh", "xyxy"), states[-1])
