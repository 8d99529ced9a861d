"""What differs between the architectures: which modules to keep, and how to get each layer's queries and boxes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gipl.config.fields import Group
from gipl.errors import UserError
from gipl.nn.batches import padded_with_mask
from gipl.nn.hardware import keep_float32


class Layers(NamedTuple):
    """Both tensors are float32, with the axes decoder layer, image and query first. Boxes are cxcywh fractions."""

    states: Tensor
    boxes: Tensor
    proposals: tuple[Tensor, Tensor] | None = None  # the encoder's logits and boxes, where those become the queries


class Family(ABC):
    normalises = True  # by ImageNet's statistics, where the weights' preprocessor does not say
    square = False  # whether images are stretched to a square, as in pretraining
    masks_padding = False
    default_size = 800
    stride = 32
    lora_layers = ".*"

    def __init__(self, config: Any) -> None:
        self.config = config

    @property
    def width(self) -> int:
        """The width of a query's embedding."""
        return self.config.hidden_size

    @abstractmethod
    def modules(self, net: Any) -> dict[str, nn.Module]:
        """The parts of the stock model that the adapter keeps, by the names that it gives them."""

    @abstractmethod
    def groups(self, model: Any) -> dict[Group, tuple[str, ...]]: ...

    @abstractmethod
    def run(self, model: Any, features: Sequence[Tensor]) -> Layers: ...


def _children(model: Any, parent: str, *left_out: str) -> tuple[str, ...]:
    names = (name for name, _ in model.get_submodule(parent).named_children())
    return tuple(f"{parent}.{name}." for name in names if name not in left_out)


class _GivenFeatures(nn.Module):
    """Takes the backbone's place inside DETR, whose input is then the backbone's output, and can be cached."""

    def forward(self, features: Tensor, mask: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [(features, mask.bool())]


class Original(Family):
    # The first decoder layer attends to zeros, so adapters on its queries, keys and values would get no gradient.
    lora_layers = r"(?!transformer\.decoder\.layers\.0\.self_attn\.[qkv]_proj).*"
    masks_padding = True  # of the backbone's maps. Padded pixels would change the cells near them

    def modules(self, net: Any) -> dict[str, nn.Module]:
        backbone, net.model.backbone = net.model.backbone, _GivenFeatures()
        return {"backbone": backbone, "transformer": net.model, "box_layers": net.bbox_predictor}

    def groups(self, model: Any) -> dict[Group, tuple[str, ...]]:
        return {"backbone": ("backbone.",), "head": ("transformer.", "box_layers.")}

    def run(self, model: Any, features: Sequence[Tensor]) -> Layers:
        maps, mask = padded_with_mask(features)
        with model.autocast():
            output = model.transformer(pixel_values=maps, pixel_mask=mask, output_hidden_states=True)
        earlier = [model.transformer.decoder.layernorm(state.float()) for state in output.decoder_hidden_states[1:-1]]
        states = torch.stack([*earlier, output.last_hidden_state.float()])
        return Layers(states, model.box_layers(states).sigmoid())


class RtDetr(Family):
    """RT-DETR and its second version."""

    normalises, square, default_size = False, True, 640

    @property
    def width(self) -> int:
        return self.config.d_model

    def modules(self, net: Any) -> dict[str, nn.Module]:
        model = net.model
        self.config.anchor_image_size = None  # or it would fix the input size
        # The anchors and boxes take their precision from these layers, and bfloat16 would be pixels off.
        keep_float32(*model.decoder_input_proj, model.enc_bbox_head, *model.decoder.bbox_embed)
        return {"transformer": model}

    def groups(self, model: Any) -> dict[Group, tuple[str, ...]]:
        around_the_decoder = _children(model, "transformer", "backbone", "decoder", "denoising_class_embed")
        decoder = _children(model, "transformer.decoder", "class_embed", "lqe_layers")  # those score the old classes
        return {"backbone": ("transformer.backbone.",), "head": (*around_the_decoder, *decoder)}

    def run(self, model: Any, features: Sequence[Tensor]) -> Layers:
        with model.autocast():
            output = model.transformer(pixel_values=torch.cat(list(features)))
        boxes = output.intermediate_reference_points.transpose(0, 1).float()
        proposals = (output.enc_topk_logits, output.enc_topk_bboxes)
        return Layers(self._states(output.intermediate_hidden_states, len(boxes)).float(), boxes, proposals)

    def _states(self, states: Tensor, count: int) -> Tensor:
        """One for each of the `count` sets of boxes."""
        return states.transpose(0, 1)


class DFine(RtDetr):
    def modules(self, net: Any) -> dict[str, nn.Module]:
        if net.model.decoder.eval_idx != len(net.model.decoder.layers) - 1:
            raise UserError("This D-FINE model predicts from an inner decoder layer. Use one with eval_idx -1.")
        return super().modules(net)

    def _states(self, states: Tensor, count: int) -> Tensor:
        """In training the first layer gives two sets of boxes, and in prediction only the last layer gives any."""
        return torch.cat([states[:1], states])[-count:]


class RfDetr(Family):
    square, default_size = True, 576

    @property
    def width(self) -> int:
        return self.config.d_model

    def modules(self, net: Any) -> dict[str, nn.Module]:
        model, vit = net.model, self.config.backbone_config
        self.stride = vit.patch_size * vit.num_windows
        # Its pretraining has several groups of queries, and prediction only the first. Only that one is kept.
        self.config.group_detr = model.group_detr = 1
        for table in (model.reference_point_embed, model.query_feat):
            table.weight = nn.Parameter(table.weight[: model.num_queries].clone())
        for layers in (model.enc_output, model.enc_output_norm, model.enc_out_bbox_embed, model.enc_out_class_embed):
            del layers[1:]
        keep_float32(model.backbone.projector, *model.enc_out_bbox_embed)
        return {"transformer": model, "box_layers": net.bbox_embed}

    def groups(self, model: Any) -> dict[Group, tuple[str, ...]]:
        vit = "transformer.backbone.backbone"
        head = ("transformer.backbone.projector.", *_children(model, "transformer", "backbone"), "box_layers.")
        return {"backbone": _children(model, vit, "embeddings"), "head": head}

    def run(self, model: Any, features: Sequence[Tensor]) -> Layers:
        from transformers.models.rf_detr.modeling_rf_detr import refine_bboxes

        with model.autocast():
            output = model.transformer(pixel_values=torch.cat(list(features)))
        states = output.intermediate_hidden_states.float()
        boxes = refine_bboxes(output.intermediate_reference_points.float(), model.box_layers(states))
        logits = model.transformer.enc_out_class_embed[0](output.enc_outputs_class.float())
        return Layers(states, boxes, (logits, output.enc_outputs_coord_logits))


class Yolos(Family):
    """YOLOS is one ViT with no decoder, so the last third of its layers counts as the head."""

    default_size = 512

    def modules(self, net: Any) -> dict[str, nn.Module]:
        self.stride = self.config.patch_size
        return {"transformer": net.vit, "box_layers": net.bbox_predictor}

    def groups(self, model: Any) -> dict[Group, tuple[str, ...]]:
        layers = [f"{name}." for name, _ in model.named_modules() if re.fullmatch(r".*\.layers?\.\d+", name)]
        start = 2 * len(layers) // 3
        head = (*layers[start:], "transformer.layernorm.", "box_layers.")
        return {"backbone": ("transformer.embeddings.", *layers[:start]), "head": head}

    def run(self, model: Any, features: Sequence[Tensor]) -> Layers:
        with model.autocast():
            tokens = model.transformer(torch.cat(list(features))).last_hidden_state
        states = tokens[None, :, -self.config.num_detection_tokens :].float()
        return Layers(states, model.box_layers(states).sigmoid())


FAMILIES: dict[str, type[Family]] = {
    "DetrForObjectDetection": Original,
    "RTDetrForObjectDetection": RtDetr,
    "RTDetrV2ForObjectDetection": RtDetr,
    "DFineForObjectDetection": DFine,
    "RfDetrForObjectDetection": RfDetr,
    "YolosForObjectDetection": Yolos,
}
