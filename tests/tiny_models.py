"""Tiny random models of the real architectures, saved in the layouts of their real weights."""

import shutil
import string
import zlib
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers.pre_tokenizers import ByteLevel

from gipl.detectors.diffusiondet import network as diffusiondet
from gipl.detectors.diffusiondet.detector import DiffusionDet
from gipl.detectors.glip import network as glip
from gipl.detectors.glip.detector import Glip, GlipLarge


def bert_words():
    """Letters and a few words, with the special tokens at BERT's own ids, which Grounding DINO relies on."""
    words = [f"[unused{number}]" for number in range(1030)]
    known = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase), "(", ")"]
    known += ["red", "blue", "square", "disc", "sea", "urchin", "turtle"]
    special = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
    for number, word in {**dict(enumerate(known, start=200)), **special}.items():
        words[number] = word
    return words


GLIP = partial(glip.Size, 32, (1, 2, 1, 1), drop_path=0.2, width=32, text_width=64, text_layers=1, vocabulary=1030)
SIZES = {
    Glip: GLIP(window=3, blocks=1),
    GlipLarge: GLIP(window=4, blocks=2),
    DiffusionDet: diffusiondet.Size(blocks=(1, 1, 1, 1), bottleneck=4, width=16, stages=2),
}


def as_after_training(*modules):
    """No layer is zero, or nearly so."""
    for layer in (layer for module in modules for layer in module.modules()):
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            layer.reset_parameters()


def save_owl(folder, kind):
    letters = sorted(ByteLevel.alphabet())
    words = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    transformers.CLIPTokenizer(vocab={word: n for n, word in enumerate(words)}, merges=[]).save_pretrained(folder)
    tower = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    ends = {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    config = kind.config_class(
        text_config={**tower, **ends, "vocab_size": len(words), "max_position_embeddings": 32},
        vision_config={**tower, "image_size": 64, "patch_size": 8},
        projection_dim=32,
    )
    torch.manual_seed(0)
    model = kind(config)
    as_after_training(model.class_head, model.box_head)
    model.save_pretrained(folder)
    return folder


def halves(**sizes):
    return {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in sizes.items()}


def save_detr(folder, **settings):
    resnet = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[16, 32], depths=[1, 1], out_features=["stage2"])
    sizes = halves(layers=2, ffn_dim=64, attention_heads=2)
    torch.manual_seed(0)
    config = transformers.DetrConfig(backbone_config=resnet, d_model=32, num_queries=20, **sizes | settings)
    model = transformers.DetrForObjectDetection(config)
    as_after_training(model)
    torch.nn.init.normal_(model.model.query_position_embeddings.weight)  # and the queries differ
    model.save_pretrained(folder)
    return folder


def save_relative(folder, kind, **settings):
    """A relative of DETR."""
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings, num_labels=5))
    as_after_training(model)
    for name, weight in model.named_parameters():
        if weight.ndim == 4:  # with the stock start, the image would fade away in the many convolutions and norms
            torch.nn.init.kaiming_normal_(weight)
        if weight.ndim == 1 and name.endswith("weight"):
            torch.nn.init.ones_(weight)
        if name.endswith(("detection_tokens", "position_embeddings")):  # YOLOS starts with all its queries the same
            torch.nn.init.normal_(weight)
    model.save_pretrained(folder)
    return folder


REAL_TIME = {
    **{"encoder_hidden_dim": 32, "encoder_in_channels": [16, 32, 64], "decoder_in_channels": [32] * 3, "d_model": 32},
    **{"num_queries": 20, "decoder_layers": 2, "anchor_image_size": [64, 64]},
    **halves(ffn_dim=64, attention_heads=2),
}
STAGES = {"out_features": ["stage2", "stage3", "stage4"]}
RESNET = {"model_type": "rt_detr_resnet", "embedding_size": 8, "hidden_sizes": [8, 16, 32, 64], "depths": [1] * 4}
HGNET = {
    **{"model_type": "hgnet_v2", "stem_channels": [3, 8, 8], "hidden_sizes": [8, 16, 32, 64]},
    **{"stage_in_channels": [8, 8, 16, 32], "stage_mid_channels": [8] * 4, "stage_out_channels": [8, 16, 32, 64]},
    **{"stage_num_blocks": [1] * 4, "stage_numb_of_layers": [1] * 4},
}
VIT = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 8}
HF = {
    "rt_detr": partial(
        save_relative, kind=transformers.RTDetrForObjectDetection, backbone_config=RESNET | STAGES, **REAL_TIME
    ),
    "rt_detr_v2": partial(
        save_relative, kind=transformers.RTDetrV2ForObjectDetection, backbone_config=RESNET | STAGES, **REAL_TIME
    ),
    "d_fine": partial(
        save_relative, kind=transformers.DFineForObjectDetection, backbone_config=HGNET | STAGES, **REAL_TIME
    ),
    "rf_detr": partial(
        save_relative,
        kind=transformers.RfDetrForObjectDetection,
        backbone_config={
            "model_type": "rf_detr_dinov2",
            **VIT,
            "image_size": 64,
            "num_windows": 2,
            "out_indices": [2, 3],
        },
        **{"d_model": 32, "num_queries": 20, "group_detr": 2, "decoder_layers": 2, "decoder_ffn_dim": 64},
        **{"decoder_self_attention_heads": 2, "decoder_cross_attention_heads": 2},
    ),
    "yolos": partial(
        save_relative,
        kind=transformers.YolosForObjectDetection,
        **{**VIT, "intermediate_size": 64, "image_size": [64, 96], "num_detection_tokens": 20},
    ),
}


def save_grounding_dino(folder, kind=transformers.GroundingDinoForObjectDetection, **settings):
    words = bert_words()
    transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(folder)
    swin = transformers.SwinConfig(
        embed_dim=8, depths=[1, 1, 1, 1], num_heads=[1, 1, 2, 2], window_size=2, out_indices=[2, 3, 4]
    )
    bert = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = kind.config_class(
        backbone_config=swin,
        text_config={"model_type": "bert", "vocab_size": len(words), **bert},
        **{"d_model": 64, "num_queries": 20, **halves(layers=2, ffn_dim=64, attention_heads=2), **settings},
    )
    torch.manual_seed(0)
    model = kind(config)
    as_after_training(model)
    torch.nn.init.constant_(model.model.decoder.layer_norm.weight, 0.2)  # or every score would be 0 or 1
    model.save_pretrained(folder)
    return folder


def official(layout, tensors):
    return {key: torch.cat(pieces) for key, pieces in layout.arranged(tensors).items()}


def save_glip(folder, kind):
    (folder / "vocab.txt").write_text("\n".join(bert_words()) + "\n")
    torch.manual_seed(0)
    network = glip.Network(SIZES[kind])
    torch.nn.init.constant_(network.heads.bias0, -2)  # above the lowest score that GLIP reports
    tensors = official(glip.OFFICIAL, network.state_dict())
    torch.save({"model": {f"module.{key}": tensor for key, tensor in tensors.items()}}, folder / "glip.pth")
    return folder / "glip.pth"


def tiny_diffusiondet():
    torch.manual_seed(0)
    return diffusiondet.Network(SIZES[DiffusionDet], classes=80)


def save_diffusiondet(folder):
    torch.save({"model": official(diffusiondet.OFFICIAL, tiny_diffusiondet().state_dict())}, folder / "coco.pth")
    return folder / "coco.pth"


def save_resnet(folder):
    torch.save({**tiny_diffusiondet().resnet.state_dict(), "fc.bias": torch.zeros(9)}, folder / "resnet.pth")
    return folder / "resnet.pth"


def pin(tensors, gain):
    """Draw each tensor from its name, so that no library version's own initialisation has a part in it."""
    for name, tensor in tensors.items():
        if tensor.is_floating_point():
            values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(tensor.shape)
            if tensor.ndim > 1:
                values *= gain / tensor[0].numel() ** 0.5
            else:  # a bias, or a norm's scale or variance
                values = 0.1 * values + name.endswith(("weight", "running_var"))
            tensor.copy_(torch.tensor(values * (0.1 if name.startswith("model.decoder.layer_norm") else 1)))
    return tensors


def pinned(weights, folder, gain=2):
    """A copy of a tiny model's folder or checkpoint, with pinned tensors."""
    shutil.copytree(weights if weights.is_dir() else weights.parent, folder)
    if weights.is_dir():
        save_file(pin(load_file(weights / "model.safetensors"), gain), folder / "model.safetensors", {"format": "pt"})
        return folder
    torch.save({"model": pin(torch.load(weights)["model"], gain)}, folder / weights.name)
    return folder / weights.name


def save_dinov2(folder):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=24, num_hidden_layers=3, num_attention_heads=2, image_size=56)
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder


def save_sam2(folder):
    widths = [8, 16, 32, 64]
    hiera = {"hidden_size": 8, "embed_dim_per_stage": widths, "blocks_per_stage": [1, 2, 2, 2]}
    vision = {
        "backbone_config": transformers.Sam2HieraDetConfig(**hiera, global_attention_blocks=[4]),
        "backbone_channel_list": widths[::-1],
        "fpn_hidden_size": 32,
    }
    config = transformers.Sam2Config(
        vision_config=transformers.Sam2VisionConfig(**vision),
        prompt_encoder_config={"hidden_size": 32},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2, "iou_head_hidden_dim": 8},
    )
    torch.manual_seed(0)
    model = transformers.Sam2Model(config)
    as_after_training(model)
    model.save_pretrained(folder)
    return folder


def with_depth(option, depth, folder, monkeypatch):
    """The weights of a tiny model with this many decoder layers, or blocks or stages of its head."""
    folder.mkdir()
    if option not in ("glip", "diffusiondet"):
        return SAVERS[option](folder, decoder_layers=depth)
    kind, field = (Glip, "blocks") if option == "glip" else (DiffusionDet, "stages")
    monkeypatch.setitem(SIZES, kind, replace(SIZES[kind], **{field: depth}))
    monkeypatch.setattr(kind, "size", SIZES[kind])
    return SAVERS[option](folder)


SAVERS = {
    "encoder": save_dinov2,
    "segmenter": save_sam2,
    "owlvit": partial(save_owl, kind=transformers.OwlViTForObjectDetection),
    "owlv2": partial(save_owl, kind=transformers.Owlv2ForObjectDetection),
    "detr": save_detr,
    "grounding_dino": save_grounding_dino,
    **HF,
    "mm_grounding_dino": partial(save_grounding_dino, kind=transformers.MMGroundingDinoForObjectDetection),
    "glip": partial(save_glip, kind=Glip),
    "glip_large": partial(save_glip, kind=GlipLarge),
    "diffusiondet": save_diffusiondet,
    "diffusiondet_imagenet": save_resnet,
}
