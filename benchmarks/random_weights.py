"""Random weights of each detector's real size and layout. They cost what the real ones do, and need no network."""

import string
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from gipl.detectors.diffusiondet import network as diffusiondet
from gipl.detectors.glip import network as glip
from gipl.detectors.glip.detector import Glip, GlipLarge
from gipl.nn.layout import Layout

SWIN_B: dict[str, Any] = {"embed_dim": 128, "depths": [2, 2, 18, 2], "num_heads": [4, 8, 16, 32], "window_size": 12}


def _bert_words() -> list[str]:
    known = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
    known |= enumerate([start + letter for start in ("", "##") for letter in string.ascii_lowercase], start=200)
    return [known.get(number, f"[unused{number}]") for number in range(30522)]


def _owl(folder: Path, kind: Any, **vision: int) -> Path:
    letters = sorted(ByteLevel.alphabet())
    words = [*letters, *(f"{letter}</w>" for letter in letters)]
    words += [*(f"unused{number}" for number in range(len(words), 49406)), "<|startoftext|>", "<|endoftext|>"]
    transformers.CLIPTokenizer(vocab={word: n for n, word in enumerate(words)}, merges=[]).save_pretrained(folder)
    model = kind(kind.config_class(vision_config=vision, text_config={"max_position_embeddings": 32}))
    for layer in (*model.class_head.modules(), *model.box_head.modules()):
        if isinstance(layer, torch.nn.Linear):
            layer.reset_parameters()  # their own start makes every box a point
    model.save_pretrained(folder)
    return folder


def _grounding_dino(folder: Path, **swin: Any) -> Path:
    transformers.BertTokenizer(vocab={word: n for n, word in enumerate(_bert_words())}).save_pretrained(folder)
    backbone = transformers.SwinConfig(out_indices=[2, 3, 4], **swin)
    config = transformers.GroundingDinoConfig(backbone_config=backbone)
    transformers.GroundingDinoForObjectDetection(config).save_pretrained(folder)
    return folder


def _checkpoint(folder: Path, layout: Layout, network: torch.nn.Module) -> Path:
    tensors = {key: torch.cat(pieces) for key, pieces in layout.arranged(network.state_dict()).items()}
    torch.save({"model": tensors}, folder / "weights.pth")
    return folder / "weights.pth"


def _glip(folder: Path, size: glip.Size) -> Path:
    (folder / "vocab.txt").write_text("\n".join(_bert_words()))
    return _checkpoint(folder, glip.OFFICIAL, glip.Network(size))


def _diffusiondet(folder: Path) -> Path:
    network = diffusiondet.Network(diffusiondet.Size(), classes=80)
    for name, weight in network.named_buffers():
        if name.endswith("bn3.weight"):
            weight.fill_(0.2)  # or the ResNet's output would grow with every block
    return _checkpoint(folder, diffusiondet.OFFICIAL, network)


def _saved(folder: Path, kind: Any) -> Path:
    kind(kind.config_class()).save_pretrained(folder)
    return folder


def _dinov2(folder: Path) -> Path:
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder


DETECTORS: dict[str, Callable[[Path], Path]] = {
    "owlvit": partial(_owl, kind=transformers.OwlViTForObjectDetection),
    "owlv2": partial(_owl, kind=transformers.Owlv2ForObjectDetection, image_size=960),
    "detr": partial(_saved, kind=transformers.DetrForObjectDetection),
    "grounding_dino": _grounding_dino,
    "grounding_dino_base": partial(_grounding_dino, **SWIN_B),
    "glip": partial(_glip, size=Glip.size),
    "glip_large": partial(_glip, size=GlipLarge.size),
    "diffusiondet": _diffusiondet,
}
SAVERS: dict[str, Callable[[Path], Path]] = {
    **DETECTORS,
    "dinov2": _dinov2,
    "sam2": partial(_saved, kind=transformers.Sam2Model),
}


def random_weights(detector: str, scratch: Path) -> Path:
    """What to give as `detector.weights`, `refine.encoder` or `refine.segmenter`."""
    (folder := scratch / detector).mkdir()
    torch.manual_seed(0)
    return SAVERS[detector](folder)
