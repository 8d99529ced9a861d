"""Finding the image that a label file means. It never guesses between two."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

from gipl.data.images import SUFFIXES
from gipl.data.tree import Tree, shared_start, words_in
from gipl.errors import UserError

FEW = 8
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio puts one before each file's name


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name


class Finder:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.images = tree, tree.ending(*SUFFIXES)
        self._by_name: dict[str, list[Path]] = defaultdict(list)  # with and without the ending
        self._by_folder: dict[int, dict[str, list[Path]]] = {}
        for path in self.images:
            for name in (path.name, _stem(path.name)):
                self._by_name[_folded(name)].append(path)
        self.splits = {tree.split_of(path) for path in self.images}

    def in_image_folder(self, path: Path) -> bool:
        words = (word for name in self.tree.folders_of(path) for word in words_in(name))
        return any(word in ("images", "image", "imgs", "img", "jpegimages") for word in words)

    def named(self, name: str) -> list[Path]:
        """The images with this base name or, where it has no ending, this stem."""
        forms = (name, unquote(name).rpartition("/")[2], UPLOAD_PREFIX.sub("", unquote(name)))
        return next((found for form in forms if (found := self._by_name.get(_folded(form)))), [])

    def _narrowed(self, found: list[Path], folders: list[str], source: Path) -> list[Path]:
        """Frames of many videos share their names. Only those under the rarest matching folder are worth comparing."""
        if len(found) <= FEW:
            return found
        if id(found) not in self._by_folder:
            for path in found:
                for folder in set(path.parts[:-1]):
                    self._by_folder.setdefault(id(found), {}).setdefault(folder, []).append(path)
        under = self._by_folder[id(found)]
        written, around = ([under[name] for name in names if name in under] for names in (folders, source.parts[:-1]))
        return min(written or around or [found], key=len)

    def find(self, written: str, source: Path, split: str | None) -> Path:
        """The image that the file `source` of `split` calls `written`, which may be a path on another machine."""
        *folders, name = written.strip().replace("\\", "/").split("/")
        found = self._narrowed(self.named(name), folders, source)
        # Splits often number their images alike, so one that has a folder of its own never borrows from another's.
        if split in self.splits and split:
            found = [path for path in found if self.tree.split_of(path) in (split, None) or _ends(path, folders)]
        if len(found) == 1:
            return found[0]
        if not found:
            if folders and _exists(outside := source.parent / "/".join([*folders, name])):
                return outside
            raise UserError(f"The image {written} of {source} is missing. Restore it, or take it out of the labels.")

        def fit(path: Path) -> tuple[int, ...]:
            return (
                _ends(path, folders),
                self.tree.split_of(path) == split,
                len(shared_start(path.parts[:-1], source.parts[:-1])),
                len(set(path.parts[:-1]) & set(source.parts[:-1])),
                self.in_image_folder(path),
                _stem(path.name) == _stem(name),
            )

        second, best = sorted(found, key=fit)[-2:]
        if fit(second) == fit(best):
            raise UserError(
                f"{source} could mean {second} or {best}. Remove one, or name the folder in "
                f"dataset.{split or 'train'}_images."
            )
        return best


def _ends(path: Path, folders: list[str]) -> int:
    """How many of the innermost folders are as written."""
    return len(shared_start(path.parts[-2::-1], folders[::-1]))


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name that is too long for a path
        return False
