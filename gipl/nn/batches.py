"""Putting images into batches, and moving tensors between the host and a GPU without needless waits."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad


def to_device(tensor: Tensor, device: torch.device | str) -> Tensor:
    """A plain `to` would make the host wait until the GPU has done all its queued work."""
    return tensor.to(device, non_blocking=torch.device(device).type not in ("cpu", "mps"))  # it is unsafe on MPS


def to_host(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Tensors of one dtype, in one copy, so that the host waits once."""
    if all(tensor.is_cpu for tensor in tensors):
        return tensors
    parts = torch.cat([tensor.flatten() for tensor in tensors]).cpu().split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def normalised(pixels: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """As torchvision's `normalize`, which waits for the GPU."""
    shift, scale = to_device(torch.tensor([mean, std]), pixels.device)[:, :, None, None]
    return (pixels - shift).div_(scale)


def padded_with_mask(maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """One batch of several, with zeros on the right and below, and a mask that is True where there is no padding."""
    height, width = (max(one.shape[axis] for one in maps) for axis in (2, 3))

    def filled(one: Tensor) -> Tensor:
        return pad(one, (0, width - one.shape[-1], 0, height - one.shape[-2]))

    masks = [filled(torch.ones_like(one[:, 0], dtype=torch.bool)) for one in maps]
    return torch.cat(list(map(filled, maps))), torch.cat(masks)
