"""The files under a dataset's folder, and the split that their folders' names point to."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path

from gipl.errors import UserError

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
IMAGE_WORDS = ("images", "image", "imgs", "img", "jpegimages")
PLAIN_WORDS = (*IMAGE_WORDS, "jpeg", "labels", "annotations", "data", "obj", "set", "dev")
ULTRALYTICS_OUTPUT = {("runs", task) for task in ("detect", "segment", "obb", "pose")}  # predictions, not labels
MAX_FILES = 2_000_000
MAX_DEPTH = 16
MAX_BYTES = {".json": 2_000_000_000, ".txt": 64_000_000, ".xml": 64_000_000}  # of a label file; any other, 1 MB


@cache
def words_in(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


@cache
def split_named(*names: str) -> str | None:
    """The split that a path's names stand for. The inner one counts, but `train` beats `test_tubes` anywhere."""
    found = []
    for depth, name in enumerate(names):
        splits = {SPLIT_WORDS[word] for word in words_in(name) if word in SPLIT_WORDS}
        if len(splits) == 1 or splits == {"train", "val"}:
            found.append((set(words_in(name)) <= {*SPLIT_WORDS, *PLAIN_WORDS}, depth, min(splits)))
    return max(found)[2] if found else None


def shared_start(*paths: Sequence[str]) -> list[str]:
    """The names with which all of these begin."""
    return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))]


def within_limit(path: Path) -> Path:
    if (size := path.stat().st_size) > (limit := MAX_BYTES.get(path.suffix.lower(), 1_000_000)):
        raise UserError(f"{path} has {size:,} bytes, and the limit is {limit:,}. Split it, or take out what is no box.")
    return path


class Tree:
    """A folder's files, without hidden ones; or one file."""

    def __init__(self, root: Path) -> None:
        self.root = root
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
        for entry in entries:
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "lost+found"):
                continue
            if entry.is_dir():
                if (folder.name, entry.name) in ULTRALYTICS_OUTPUT:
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
        return split_named(*self.folders_of(path))

    def contents(self) -> list[str]:
        """A line for each folder, for a message about what was found."""
        kinds: dict[str, Counter[str]] = {}
        for path in self.files:
            kinds.setdefault("/".join(self.folders_of(path)) or ".", Counter())[path.suffix.lower() or "other"] += 1
        lines = [f"{name}/: {', '.join(f'{n} {kind}' for kind, n in found.items())}" for name, found in kinds.items()]
        return lines or ["no files"]
