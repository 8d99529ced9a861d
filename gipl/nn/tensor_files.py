"""Safetensors files that carry their own checksum, for the caches that are rebuilt when they are damaged."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from gipl.files import atomic_write


class Damaged(Exception):
    pass


def write_tensors(path: Path, tensors: dict[str, Tensor], text: str = "") -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(save(tensors, {"text": text, "crc": _checksum(tensors, text)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118  # not a dict
    except SafetensorError as error:
        raise Damaged from error
    if metadata.get("crc") != _checksum(tensors, text := metadata.get("text", "")):
        raise Damaged
    return tensors, text


def _checksum(tensors: Mapping[str, Tensor], text: str) -> str:
    crc = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
