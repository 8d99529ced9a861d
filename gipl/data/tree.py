"""The files under a dataset's folder, and the split that their folders' names point to."""

import copy
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from gipl.data.prediction_folder import made_folders
from gipl.data.splits import SplitNames
from gipl.errors import UserError

ULTRALYTICS_OUTPUT = {("runs", task) for task in ("detect", "segment", "obb", "pose")}  # predictions, not labels
MAX_FILES = 2_000_000
MAX_DEPTH = 16
MAX_BYTES = {".json": 2_000_000_000, ".txt": 64_000_000, ".xml": 64_000_000}  # of a label file; any other, 1 MB


def shared_start(*paths: Sequence[str]) -> list[str]:
    """The names with which all of these begin."""
    return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))]


def within_limit(path: Path) -> Path:
    if (size := path.stat().st_size) > (limit := MAX_BYTES.get(path.suffix.lower(), 1_000_000)):
        raise UserError(f"{path} has {size:,} bytes, and the limit is {limit:,}. Split it, or take out what is no box.")
    return path


class Tree:
    """A folder's files, without hidden ones and the outputs of prediction; or one file."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.skipped: list[Path] = []  # the folders that hold such outputs
        self.files = [root] if root.is_file() else []
        for path in self._walk(root, set(), 0) if root.is_dir() else ():
            self.files.append(path)
            if len(self.files) > MAX_FILES:
                raise UserError(f"{root} holds over {MAX_FILES:,} files. Give the dataset's own folder.")

    def _walk(self, folder: Path, above: set[Path], depth: int) -> Iterator[Path]:
        if depth > MAX_DEPTH:
            raise UserError(f"{folder} lies over {MAX_DEPTH} folders deep. Give the dataset's own folder.")
        if (real := folder.resolve()) in above:  # a link that leads back up
            return
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        outputs = made_folders(folder, {entry.name for entry in entries}, is_root=not depth)
        for entry in entries:
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "lost+found"):
                continue
            if entry.is_dir():
                if (folder.name, entry.name) in ULTRALYTICS_OUTPUT or entry.name in outputs:
                    self.skipped.append(folder / entry.name)
                    continue
                yield from self._walk(folder / entry.name, above | {real}, depth + 1)
            elif entry.is_file() or entry.is_symlink():  # a broken link is reported as a missing file
                yield folder / entry.name

    def ending(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.name.lower().endswith(suffixes)]

    def folders_of(self, path: Path) -> tuple[str, ...]:
        """The names of the folders between the root and one of its files."""
        return path.parts[len(self.root.parts) : -1]

    def split_of(self, path: Path) -> str | None:
        return self._split_names.split_of(*self.folders_of(path))

    @cached_property
    def _split_names(self) -> SplitNames:
        return SplitNames(name for folders in set(map(self.folders_of, self.files)) for name in folders)

    def without(self, paths: Collection[Path]) -> "Tree":
        smaller = copy.copy(self)
        smaller.files = [path for path in self.files if path not in paths]
        return smaller

    def contents(self) -> list[str]:
        """A line for each folder, for a message about what was found."""
        kinds: dict[str, Counter[str]] = {}
        for path in self.files:
            kinds.setdefault("/".join(self.folders_of(path)) or ".", Counter())[path.suffix.lower() or "other"] += 1
        lines = [f"{name}/: {', '.join(f'{n} {kind}' for kind, n in found.items())}" for name, found in kinds.items()]
        return lines or ["no files"]
