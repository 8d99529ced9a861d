"""Transformers' networks, with a loss and a class scorer of our own.

The stock loss teaches the proposal head nothing, and the stock post-processing returns phrases and not classes.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import PIL.Image
import torch
from packaging.version import Version
from torch import Tensor, nn
from torchvision.ops import box_convert
from torchvision.transforms.v2.functional import normalize
from transformers import BertTokenizer, GroundingDinoForObjectDetection, MMGroundingDinoForObjectDetection
from transformers import __version__ as TRANSFORMERS

from gipl.detectors.base import Detector
from gipl.detectors.captions import Caption, joined, write_captions
from gipl.detectors.grounding_dino.deformable import DeformableSampling
from gipl.detectors.hardware import Hardware, keep_float32
from gipl.detectors.pretrained import load_network, load_tokenizer
from gipl.detectors.set_loss import over_layers, set_loss
from gipl.detectors.sizes import MEAN, STD, by_short_side
from gipl.detectors.tensors import Candidates, Example
from gipl.errors import UserError
from gipl.runs.specs import ModelSpec
from gipl.runs.weights import Pretrained

CELL = 8 * 8  # pixels for each cell of the finest map
CLASS_WEIGHT = 0.5  # of the loss, against its weight in the matching


class Layers(NamedTuple):
    """The proposals that became queries, and then the queries after each decoder layer."""

    logits: Tensor  # layers x queries x tokens
    boxes: Tensor
    states: Tensor  # of the last layer


class GroundingDino(Detector):
    groups: ClassVar = {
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

    def __init__(self, spec: ModelSpec, base: Pretrained, hardware: Hardware) -> None:
        super().__init__(spec, base, hardware)
        if Version(TRANSFORMERS) < Version("5.23"):  # a checkout runs on whatever is installed
            raise UserError(
                f'transformers {TRANSFORMERS} computes Grounding DINO wrongly. Run: pip install "transformers>=5.23"'
            )
        whole = load_network(base, GroundingDinoForObjectDetection, MMGroundingDinoForObjectDetection)
        config = whole.config
        if not config.two_stage:
            raise UserError(f"The weights {base.identity.weights} make no proposals. Use a model with two_stage.")
        # The box layers stand twice in the stock model. Only the decoder's are kept, so an adapter serves both uses.
        self.net, self.scorers = whole.model, whole.class_embed
        self.net.decoder.class_embed = None
        self.net.backbone.conv_encoder.model.swin.layernorm = nn.Identity()  # unused, and in no checkpoint
        # Sampling positions and proposals take their precision from these, and bfloat16 would be pixels off.
        keep_float32(*self.net.input_proj_vision, self.net.text_projection)
        for layer in self.net.encoder.layers:
            layer.deformable_layer.self_attn.attn = DeformableSampling()
        for layer in self.net.decoder.layers:
            layer.encoder_attn.attn = DeformableSampling()

        tokenizer = load_tokenizer(BertTokenizer, base, config.text_config.vocab_size)
        self.captions = write_captions(spec.classes, spec.prompts, tokenizer, config.max_text_len, final_stop=True)
        # Added to each class's words where the queries are scored, so that it can move away from what its name means.
        self.class_offsets = nn.Parameter(torch.zeros(len(spec.classes), config.d_model))
        self.queries = config.num_queries
        self.candidate_count = self.queries * len(self.captions)

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        width, height = by_short_side(width, height, self.spec.image_size)
        scale = max(1.0, math.sqrt(CELL * self.queries / (width * height)))  # each query starts from a cell of its own
        return math.ceil(scale * width), math.ceil(scale * height)

    def losses(self, batch: Sequence[Example]) -> dict[str, Tensor]:
        """The sum over the proposals and the decoder's layers, each of which is taught to give the answer."""
        passes = [(example, caption.to(self.device)) for example in batch for caption in self.captions]
        logits, boxes, _ = zip(*(self(example.pixels, caption) for example, caption in passes), strict=True)
        named, owned = [caption.of(example) for example, caption in passes], [caption.owned for _, caption in passes]
        layers = zip(zip(*logits, strict=True), zip(*boxes, strict=True), strict=True)
        terms = over_layers([set_loss(*layer, named, owned) for layer in layers], torch.sum)
        return {**terms, "class": CLASS_WEIGHT * terms["class"]}

    def propose(self, pixels: Tensor) -> Candidates:
        found = []
        for caption in self.captions:
            logits, boxes, states = self(pixels, caption := caption.to(self.device))
            found.append(Candidates(boxes[-1], caption.scores(logits[-1]), nn.functional.normalize(states, dim=-1)))
        return joined(found)

    def forward(self, pixels: Tensor, caption: Caption) -> Layers:
        """One image under one caption, so that neither is padded."""
        with self.hardware.autocast():
            output = self.net(normalize(pixels.to(self.device)[None] / 255, MEAN, STD), caption.ids[None])
        tokens = len(caption.ids)
        chosen = output.enc_outputs_class[0].amax(dim=-1).topk(self.queries).indices
        logits = [output.enc_outputs_class[0, chosen, :tokens].float()]
        boxes = [output.enc_outputs_coord_logits[0, chosen].float()]

        text = output.encoder_last_hidden_state_text.float() + caption.owned.T @ self.class_offsets[caption.classes]
        states = output.intermediate_hidden_states[0].float()
        starts = [output.init_reference_points[0], *output.intermediate_reference_points[0, :-1]]
        for scorer, mover, state, start in zip(self.scorers, self.net.decoder.bbox_embed, states, starts, strict=True):
            logits.append(
                scorer(state[None], text, torch.ones_like(caption.ids, dtype=torch.bool)[None])[0, :, :tokens]
            )
            boxes.append(mover(state) + start.float().logit(eps=1e-5))
        return Layers(torch.stack(logits), box_convert(torch.stack(boxes).sigmoid(), "cxcywh", "xyxy"), states[-1])
