"""The outputs of the original GLIP and DiffusionDet on synthetic weights, and those weights as official files."""

import zlib

import numpy as np
import PIL.Image
import tiny
import torch
from torchvision.transforms.v2.functional import pil_to_tensor

from gipl.hub.specs import ModelSpec
from gipl.inference.runner import Runner
from gipl.nn.hardware import Hardware
from gipl.nn.sizes import extent

FLOAT32 = Hardware("cpu", "float32")


def save_weights(listing, path):
    def tensor(key, shape, dtype, mean=None, std=None, computed=False):
        if computed:  # a constant, which a loader may drop
            return torch.zeros(shape, dtype=getattr(torch, dtype))
        draws = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
        return torch.from_numpy((mean + std * draws).astype(np.float32))

    tensors = {key: tensor(key, **entry) for key, entry in tiny.read(listing).items()}
    torch.save({"model": tensors, "iteration": np.int64(450_000)}, path)
    return tensors


def spec(classes, prompts=(), **options):
    return ModelSpec(
        target="gipl.detectors.x", classes=classes, prompts=prompts, image_size=800, options=options, tiling=None
    )


def on_the_cpu(detector):
    return Runner(detector, FLOAT32)


def extent_of(pixels):
    return extent(pixels.shape[1:])


def pixels_of(folder):
    return pil_to_tensor(PIL.Image.open(folder / "image.png")).contiguous()


class Arrays:
    """Remembers which arrays were read, so that a test can tell that none was left out."""

    def __init__(self, path):
        self.arrays = dict(np.load(path))
        self.unread = set(self.arrays)

    def __getitem__(self, name):
        self.unread.discard(name)
        array = self.arrays[name]
        return array.tolist() if array.dtype.kind == "U" else torch.from_numpy(array)

    def check(self, name, ours, absolute=0, relative=0):
        ours = torch.as_tensor(ours).detach().double()
        torch.testing.assert_close(
            ours, self[name].double(), atol=absolute, rtol=relative, msg=lambda said: f"{name}: {said}"
        )

    def check_gradients(self, layout, network, absolute=0):
        gradients = layout.arranged({name: p.grad for name, p in network.named_parameters() if p.grad is not None})
        keys = [key.removeprefix("module.") for key in self["train_grad_keys"]]
        assert set(keys) == set(gradients)
        self.check("train_grad_norms", [torch.cat(gradients[key]).norm() for key in keys], absolute, 1e-2)


def watch(module, seen):
    """Append the arguments and the output of each call to `seen`."""
    module.register_forward_hook(lambda _, inputs, output: seen.append((inputs, output)))
    return seen


def columns(found):
    return (
        torch.tensor([box.xyxy for box in found]),
        torch.tensor([box.score for box in found]),
        torch.tensor([box.label for box in found]),
    )
