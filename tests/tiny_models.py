"""Tiny random models of the real architectures, saved in the layouts of their real weights."""

import string
from functools import partial

import torch
import transformers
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


def save_detr(folder):
    resnet = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[16, 32], depths=[1, 1], out_features=["stage2"])
    sizes = halves(layers=2, ffn_dim=64, attention_heads=2)
    torch.manual_seed(0)
    config = transformers.DetrConfig(backbone_config=resnet, d_model=32, num_queries=20, **sizes)
    model = transformers.DetrForObjectDetection(config)
    as_after_training(model)
    torch.nn.init.normal_(model.model.query_position_embeddings.weight)  # and the queries differ
    model.save_pretrained(folder)
    return folder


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


SAVERS = {
    "owlvit": partial(save_owl, kind=transformers.OwlViTForObjectDetection),
    "owlv2": partial(save_owl, kind=transformers.Owlv2ForObjectDetection),
    "detr": save_detr,
    "grounding_dino": save_grounding_dino,
    # The option's class is the same, so it stands for the other weights that the class takes.
    "grounding_dino_base": partial(save_grounding_dino, kind=transformers.MMGroundingDinoForObjectDetection),
    "glip": partial(save_glip, kind=Glip),
    "glip_large": partial(save_glip, kind=GlipLarge),
    "diffusiondet": save_diffusiondet,
    "diffusiondet_imagenet": save_resnet,
}
