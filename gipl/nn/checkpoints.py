"""The tensors of a `torch.save` file, read without running anything that it names.

torch's own safe loader refuses a whole file for one numpy scalar or unknown class beside the tensors. Here the pickle
can import nothing: each name in it becomes a record of how it was called, and the tensors are rebuilt from those.
"""

import pickle
import struct
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import IO, Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from gipl.errors import UserError

STORAGES = {
    **{"Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "BFloat16": torch.bfloat16},
    **{"Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Char": torch.int8, "Byte": torch.uint8},
    "Bool": torch.bool,
}


class _Record(dict[Any, Any]):
    """Stands for any object. It keeps its arguments and, as an OrderedDict's stand-in must, its items."""

    def __new__(cls, *arguments: Any, **_: Any) -> "_Record":
        record = super().__new__(cls)
        record.arguments = arguments
        return record

    arguments: tuple[Any, ...]
    __hash__ = object.__hash__  # type: ignore[assignment]

    def _drop(self, *_: Any, **__: Any) -> None:
        pass

    __init__ = __call__ = __setstate__ = append = extend = add = _drop


class _Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, torch.dtype] = {}  # of each storage, by its key

    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Record,), {})

    def persistent_load(self, described: Any) -> Any:
        what, kind, key, *_ = described
        if what == "module":  # the old format lists a layer's class in this way, with its source
            return kind
        if dtype := STORAGES.get(kind.__name__.removesuffix("Storage")):
            self.dtypes[key] = dtype
        return key


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The state dict, bare or under `model`, without the `module.` that DDP puts before every key."""
    try:
        tensors = load_file(path) if path.suffix == ".safetensors" else _unpickled(path)
    except Exception as error:  # a damaged pickle can raise nearly anything
        if isinstance(error, OSError) and error.errno and error.filename:
            raise
        raise UserError(f"{path} is damaged, or is not a PyTorch checkpoint. Delete it, and get it again.") from error
    if not tensors:
        raise UserError(f"{path} holds no state dict, bare or under `model`. Give the detector's own checkpoint.")
    wrapped = all(key.startswith("module.") for key in tensors)
    return {key.removeprefix("module.") if wrapped else key: tensor for key, tensor in tensors.items()}


def _unpickled(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file:
        if file.peek(2)[:2] != b"PK":
            return _before_torch_1_6(file)
        with zipfile.ZipFile(file) as archive:
            folder = archive.namelist()[0].partition("/")[0]
            reader = _Reader(archive.open(f"{folder}/data.pkl"))
            return _rebuilt(reader.load(), reader.dtypes, lambda key: archive.read(f"{folder}/data/{key}"))


def _before_torch_1_6(file: IO[bytes]) -> dict[str, Tensor]:
    """Five pickles, of which the fourth is the content and the fifth lists the storages that follow."""
    *_, (reader, content), (_, keys) = ((reader := _Reader(file), reader.load()) for _ in range(5))
    storages = {key: file.read(struct.unpack("<q", file.read(8))[0] * reader.dtypes[key].itemsize) for key in keys}
    return _rebuilt(content, reader.dtypes, storages.__getitem__)


def _rebuilt(content: Any, dtypes: dict[str, torch.dtype], read: Callable[[str], bytes]) -> dict[str, Tensor]:
    @cache
    def storage(key: str) -> Tensor:
        data = bytearray(read(key))
        return torch.frombuffer(data, dtype=dtypes[key]) if data else torch.empty(0, dtype=dtypes[key])

    tensors = {}
    for name, value in content.get("model", content).items():
        if type(value).__name__ == "_rebuild_parameter":
            value = value.arguments[0]
        if type(value).__name__ == "_rebuild_tensor_v2":
            key, offset, shape, strides = value.arguments[:4]
            tensors[str(name)] = storage(key).as_strided(shape, strides, offset)
    return tensors
