"""Tiny models and datasets, in the real layouts."""

import json
import random
from pathlib import Path

import PIL.Image
from PIL import ImageDraw

CLASSES = ["red_square", "blue disc"]


def save_owlvit(folder):
    import torch
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import CLIPTokenizer, OwlViTConfig, OwlViTForObjectDetection

    letters = sorted(ByteLevel.alphabet())
    words = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    CLIPTokenizer(vocab={word: n for n, word in enumerate(words)}, merges=[]).save_pretrained(folder)
    tower = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    ends = {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    config = OwlViTConfig(
        text_config={**tower, **ends, "vocab_size": len(words), "max_position_embeddings": 32},
        vision_config={**tower, "image_size": 64, "patch_size": 8},
        projection_dim=32,
    )
    torch.manual_seed(0)
    model = OwlViTForObjectDetection(config)
    for head in (model.class_head, model.box_head):
        for layer in head.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.reset_parameters()
    model.save_pretrained(folder)


def save_detr(folder):
    import torch
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    resnet = ResNetConfig(embedding_size=16, hidden_sizes=[16, 32], depths=[1, 1], out_features=["stage2"])
    sizes = {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in DETR_HALF.items()}
    torch.manual_seed(0)
    model = DetrForObjectDetection(DetrConfig(backbone_config=resnet, d_model=32, num_queries=20, **sizes))
    for layer in model.modules():  # as after training, no bias is zero
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            layer.reset_parameters()
    torch.nn.init.normal_(model.model.query_position_embeddings.weight)  # and the queries differ
    model.save_pretrained(folder)


DETR_HALF = {"layers": 2, "ffn_dim": 64, "attention_heads": 2}
MODELS = {"owlvit": save_owlvit, "detr": save_detr}


def write_split(root, split, count, folder=None):
    """Scenes of 4 shapes, with ids that are neither positions nor small."""
    images, annotations = [], []
    (root / (folder or split)).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        name, image_id = f"{split}_{number}.png", f"{split}-{2**33 + 7 * number}"
        dice = random.Random(name)
        width, height = dice.choice([(120, 90), (96, 96), (90, 128)])
        picture = PIL.Image.new("RGB", (width, height), (dice.randrange(60), 70, dice.randrange(60)))
        for cell, label in enumerate(dice.sample([0, 0, 1, 1], 4)):
            side = dice.randint(18, 28)
            x, y = cell % 2 * width // 2 + dice.randint(2, 14), cell // 2 * height // 2 + dice.randint(2, 14)
            draw = ImageDraw.Draw(picture)
            (draw.rectangle, draw.ellipse)[label]((x, y, x + side, y + side), fill=("red", "blue")[label])
            box = {"bbox": [x, y, side, side], "area": side**2, "iscrowd": 0}
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, "category_id": (40, 0)[label], **box})
        picture.save(root / (folder or split) / name)
        images.append({"id": image_id, "file_name": name, "width": width, "height": height})
    categories = [{"id": 40, "name": CLASSES[0]}, {"id": 0, "name": CLASSES[1]}]
    write(
        root / "annotations" / f"{split}.json", {"images": images, "annotations": annotations, "categories": categories}
    )


def write_dataset(root):
    write_split(root, "train", 8)
    write_split(root, "test", 3)
    return root


def read(path):
    return json.loads(Path(path).read_bytes())


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def edit(path, change):
    value = read(path)
    change(value)
    write(path, value)
