"""A cache of the outputs of frozen models, in memory and on disk, shared by all steps, rounds, runs and jobs."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cachetools import LRUCache
from torch import Tensor

from gipl.files import digest, remove_drafts
from gipl.nn.tensor_files import Damaged, read_tensors, write_tensors

SPARE_DISK = 2_000_000_000  # bytes that the cache leaves free
WRITES_BETWEEN_COUNTS = 50  # other processes fill the folder too

# The features of training images stay here, for every stage and run of this process.
_IN_MEMORY: LRUCache[str, Tensor] = LRUCache(1_000_000_000, getsizeof=lambda features: features.nbytes)


@dataclass
class FeatureCache:
    """A hit gives the bits that a miss would, so its files can be deleted at any time."""

    folder: Path | None = None
    limit: float = 0  # bytes
    opened: float = field(default_factory=lambda: time.time() - 2)  # the times of files are coarse
    _room: float = 0
    _writes: int = 0

    def get(
        self,
        model: str,
        inputs: Sequence[Tensor],
        compute: Callable[[Sequence[Tensor]], Sequence[Tensor]],
        recurs: bool = False,
    ) -> list[Tensor]:
        """The features of each input under any frozen model. `model` must identify its weights and its arithmetic.

        `compute` gets all the inputs that are not cached at once.
        """
        if not (recurs or self.folder):  # nothing would be kept, so nothing is hashed
            return list(compute(inputs))
        keys = [digest([model, one.shape, hashlib.sha256(one.contiguous().numpy().data).hexdigest()]) for one in inputs]
        found = {key: features for key in keys if (features := self._read(key)) is not None}
        if missing := {key: one for key, one in zip(keys, inputs, strict=True) if key not in found}:
            for key, features in zip(missing, compute(list(missing.values())), strict=True):
                found[key] = features.clone() if len(missing) > 1 else features  # a view would keep its whole batch
                self._write(key, features)
        if recurs:
            _IN_MEMORY.update({key: one for key, one in found.items() if one.nbytes <= _IN_MEMORY.maxsize})
        return [found[key] for key in keys]

    def _read(self, key: str) -> Tensor | None:
        if key not in _IN_MEMORY and self.folder:
            with suppress(OSError, Damaged):
                os.utime(path := self.folder / f"{key}.safetensors")
                return read_tensors(path)[0]["features"]
        return _IN_MEMORY.get(key)

    def _write(self, key: str, features: Tensor) -> None:
        with suppress(OSError):  # a run does not fail for want of a cache
            if self.folder and self._reserve(self.folder, features.nbytes):
                write_tensors(path := self.folder / f"{key}.safetensors", {"features": features})
                remove_drafts(path)

    def _reserve(self, folder: Path, size: int) -> bool:
        """Files that this run has used are never dropped for it, or a long pass would leave nothing for the next."""
        if not self._writes % WRITES_BETWEEN_COUNTS:
            folder.mkdir(parents=True, exist_ok=True)
            files = sorted((stat.st_mtime, stat.st_size, path) for path in folder.iterdir() for stat in [path.stat()])
            self._room = self.limit - sum(taken for _, taken, _ in files)
            for used, taken, path in files:
                if self._room < WRITES_BETWEEN_COUNTS * size and used < self.opened:
                    path.unlink(missing_ok=True)
                    self._room += taken
            self._room = min(self._room, shutil.disk_usage(folder).free - SPARE_DISK)
        self._writes += 1
        self._room -= size + 128  # and its header
        return self._room >= 0
