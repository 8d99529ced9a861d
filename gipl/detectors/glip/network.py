"""The layers, and their names in the official checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, normalize
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelP6P7
from transformers import BertConfig, BertModel, SwinBackbone, SwinConfig
from transformers.models.swin.modeling_swin import SwinLayer

from gipl.detectors.glip.tower import Block, flattened, unflattened
from gipl.nn.hardware import keep_float32
from gipl.nn.layout import Layout

MOST_BLOCKS = 8
DROPPED = 0.3  # about the share of cells that DropBlock takes
OFFICIAL = Layout(
    [
        (r"^swin\.swin\.embeddings\.patch_embeddings\.projection", "backbone.body.patch_embed.proj"),
        (r"^swin\.swin\.embeddings", "backbone.body.patch_embed"),
        (r"^swin\.swin\.encoder", "backbone.body"),
        *((rf"^swin\.hidden_states_norms\.stage{stage + 1}", f"backbone.body.norm{stage}") for stage in (1, 2, 3)),
        (r"attention\.[qkv]_proj", "attn.qkv"),
        (r"attention\.o_proj", "attn.proj"),
        (r"attention\.relative_position_bias\.", "attn."),
        ("layernorm_before", "norm1"),
        ("layernorm_after", "norm2"),
        *((rf"^pyramid\.(\w+)_blocks\.{level}\.0", rf"backbone.fpn.fpn_\g<1>{level + 2}") for level in range(3)),
        (r"^pyramid\.extra_blocks", "backbone.fpn.top_blocks"),
        (r"^bert", "language_backbone.body.model"),
        (r"^tuned", "rpn.tunable_linear.weight"),
        (r"fusion\.(\w+_proj)", r"fusion.attn.\1"),
        (r"\.coarser\.", ".DyConv.0."),
        (r"\.same\.", ".DyConv.1."),
        (r"\.finer\.", ".DyConv.2."),
        (r"(DyConv\.\d)\.norm", r"\1.bn"),
        (r"\.weighing", ".AttnConv.1"),
        (r"\.slopes", ".relu.fc"),
        *(
            (rf"^tower\.{block}\.{part}", f"rpn.head.dyhead_tower.{3 * block + place}{ending}")
            for block in range(MOST_BLOCKS)
            for place, (part, ending) in enumerate([("fusion", ".b_attn"), ("bert", ""), ("convolution", "")])
        ),
        (r"^heads\.scales\.(\d)", r"heads.scales.\1.scale"),
        (r"^heads\.words", "heads.dot_product_projection_text"),
        (r"^heads", "rpn.head"),
    ],
    ignored=r"relative_position_index$|position_ids$|^rpn\.(anchor_generator|head\.cls_logits)\.|pooler|resizer",
)


@dataclass(frozen=True)
class Size:
    swin_width: int
    depths: tuple[int, ...]
    window: int
    drop_path: float
    blocks: int
    width: int = 256
    text_width: int = 768
    text_layers: int = 12
    vocabulary: int = 30522


class Dense(NamedTuple):
    """For each image and anchor."""

    logits: Tensor  # one for each token
    deltas: Tensor
    centredness: Tensor  # a logit
    features: Tensor

    def of_image(self, index: int) -> "Dense":
        return Dense(*(part[index] for part in self))


def _drop_blocks(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    if not layer.training:
        return inputs[0]
    seeds = torch.rand_like(inputs[0][:, :1], dtype=torch.float32) < DROPPED / 9
    kept = 1 - max_pool2d(seeds.float(), 3, stride=1, padding=1)
    return inputs[0] * kept / kept.mean().clamp(min=1e-6)


def _dropped(drop_path: nn.Module, _: nn.Module, __: object, output: Tensor) -> Tensor:
    return drop_path(output)


def _swin(size: Size) -> nn.Module:
    config = SwinConfig(
        embed_dim=size.swin_width,
        depths=list(size.depths),
        num_heads=[size.swin_width * 2**stage // 32 for stage in range(4)],
        window_size=size.window,
        drop_path_rate=size.drop_path,
        out_features=["stage2", "stage3", "stage4"],
    )
    swin = SwinBackbone(config)
    swin.swin.layernorm = nn.Identity()  # of an output that is not used
    for layer in swin.modules():
        if isinstance(layer, SwinLayer):  # it drops only the attention's path, and GLIP drops both
            layer.mlp.register_forward_hook(partial(_dropped, layer.drop_path))
    return swin


class Heads(nn.Module):
    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.bbox_pred, self.centerness = nn.Conv2d(width, 4, 1), nn.Conv2d(width, 1, 1)
        self.scales = nn.ParameterList(torch.ones(1) for _ in range(5))
        self.words, self.bias_lang = nn.Linear(text_width, width), nn.Parameter(torch.zeros(text_width))
        self.log_scale, self.bias0 = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.tensor([0.01]).logit())

    def forward(self, cells: Tensor, text: Tensor, shapes: Sequence[tuple[int, int]]) -> Dense:
        maps, text = unflattened(cells, shapes), normalize(text, dim=-1)
        similarity = cells @ self.words(text / 2).transpose(1, 2) / self.log_scale.exp()
        return Dense(
            logits=similarity + (text @ self.bias_lang + self.bias0)[:, None],
            deltas=flattened([self.bbox_pred(level) * scale for level, scale in zip(maps, self.scales, strict=True)]),
            centredness=flattened([self.centerness(level) for level in maps])[..., 0],
            features=cells,
        )


class Network(nn.Module):
    """GLIP. Its captions are never padded, so no text is masked."""

    def __init__(self, size: Size, tuned: bool = False) -> None:
        super().__init__()
        self.swin = _swin(size)
        top = LastLevelP6P7(size.width, size.width)
        keep_float32(top.p6, top.p7)
        self.pyramid = FeaturePyramidNetwork([size.swin_width * 2**stage for stage in (1, 2, 3)], size.width, top)
        for layer in self.pyramid.layer_blocks[:2]:
            layer.register_forward_pre_hook(_drop_blocks)
        bert = BertConfig(
            vocab_size=size.vocabulary,
            hidden_size=size.text_width,
            intermediate_size=4 * size.text_width,
            num_hidden_layers=size.text_layers,
            num_attention_heads=size.text_width // 64,
        )
        self.bert = BertModel(bert, add_pooling_layer=False)
        self.tuned = nn.Buffer(torch.zeros(1000, size.text_width), persistent=tuned)  # a checkpoint's prompt tuning
        self.tower = nn.ModuleList(Block(size.width, self.bert.config) for _ in range(size.blocks))
        self.heads = Heads(size.width, size.text_width)

    def cells(self, pixels: Tensor) -> Tensor:
        stages = self.swin(pixels).feature_maps
        return flattened(list(self.pyramid({str(at): stage for at, stage in enumerate(stages)}).values()))

    def text(self, ids: Tensor) -> Tensor:
        return self.bert(ids).last_hidden_state + self.tuned[: ids.shape[1]]

    def forward(self, cells: Tensor, text: Tensor, shapes: Sequence[tuple[int, int]]) -> Dense:
        for block in self.tower:
            cells, text = block(cells, text, shapes)
        with torch.autocast(cells.device.type, enabled=False):
            return self.heads(cells.float(), text.float(), shapes)
