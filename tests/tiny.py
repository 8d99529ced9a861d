"""Tiny datasets, in the real layouts."""

import json
import random
from pathlib import Path

import PIL.Image
import torch
from PIL import ImageDraw

from gipl.nn.tensors import Example

CLASSES = ["red_square", "blue disc"]
LENIENT = "generative.generated_threshold=0.05"  # a tiny random model is confident of nothing


def write_split(root, split, count, folder=None):
    """Scenes of 4 shapes, with ids that are neither positions nor small."""
    images, annotations = [], []
    (root / (folder or split)).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        name, image_id = f"{split}_{number}.png", f"{split}-{2**33 + 7 * number}"
        rng = random.Random(name)
        width, height = rng.choice([(120, 90), (96, 96), (90, 128)])
        picture = PIL.Image.new("RGB", (width, height), (rng.randrange(60), 70, rng.randrange(60)))
        for cell, label in enumerate(rng.sample([0, 0, 1, 1], 4)):
            side = rng.randint(18, 28)
            x, y = cell % 2 * width // 2 + rng.randint(2, 14), cell // 2 * height // 2 + rng.randint(2, 14)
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


def example(model, objects, shape=(120, 90)):
    """Noise with this many boxes, as a runner gets an image of this width and height."""
    width, height = model.detector.input_size(*shape)
    rng = torch.Generator().manual_seed(objects)
    corners = torch.rand(objects, 2, generator=rng) * 0.7
    pixels = torch.randint(256, (3, height, width), dtype=torch.uint8, generator=rng)
    return Example(pixels, torch.cat([corners, corners + 0.2], 1), torch.arange(objects) % 2, torch.zeros(0, 4))


def read(path):
    return json.loads(Path(path).read_bytes())


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def uneven(file):
    """For `edit`: leaves the images 1 to 4 boxes, so that a mean over parts of a batch is not the batch's mean."""
    file["annotations"] = [box for at, box in enumerate(file["annotations"]) if at % 4 <= at // 4 % 4]


def edit(path, change):
    value = read(path)
    change(value)
    write(path, value)
