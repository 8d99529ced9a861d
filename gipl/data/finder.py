"""Finding the image that a label file means. It never guesses between two."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

from gipl.data.images import COMMON_SUFFIXES, SUFFIXES
from gipl.data.prediction_folder import BOXES, IMAGES, ORIGINALS
from gipl.data.splits import IMAGE_WORDS, split_word, words_in
from gipl.data.tree import Tree, shared_start
from gipl.errors import UserError

FEW = 8
UNREAD_SUFFIXES = (".jp2", ".jxl", ".pgm", ".ppm", ".exr", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".psd")
UPLOAD_PREFIX = re.compile(r"^(?!\d{8})[0-9a-f]{8}(-|__)")  # Label Studio's, before each file's name; not a date


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name


def _is_common(path: Path) -> bool:
    return path.name.lower().endswith(COMMON_SUFFIXES)


class Finder:
    def __init__(self, tree: Tree) -> None:
        self.tree, every = tree, tree.ending(*SUFFIXES)
        # A phone's a.heic beside a.jpg is one photo, converted for a labelling tool.
        common = {(path.parent, path.stem) for path in every if _is_common(path)}
        self.images = [path for path in every if _is_common(path) or (path.parent, path.stem) not in common]
        self._by_name: dict[str, list[Path]] = defaultdict(list)  # with and without the ending
        self._by_folder: dict[int, dict[str, list[Path]]] = {}
        self._folders: dict[str, set[Path]] = defaultdict(set)  # those that hold images, by name
        self._won: dict[Path, set[Path]] = defaultdict(set)
        self._lost: dict[Path, set[Path]] = defaultdict(set)
        for path in every:
            self._folders[path.parent.name].add(path.parent)
            for name in (path.name, _stem(path.name)):
                self._by_name[_folded(name)].append(path)
        self._unread = {_folded(key): path for path in tree.ending(*UNREAD_SUFFIXES) for key in (path.name, path.stem)}
        self.splits = {tree.split_of(path) for path in self.images}

    def image_folder(self, path: Path) -> tuple[str, ...]:
        """The folders from the root to the first that is called something like images, if the path has one."""
        names = self.tree.folders_of(path)
        return next((names[: at + 1] for at, name in enumerate(names) if set(words_in(name)) & set(IMAGE_WORDS)), ())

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
        if source.name == BOXES:  # `gipl predict` writes exact paths
            for exact in (source.parent / folder / written for folder in (ORIGINALS, "", IMAGES)):
                if _exists(exact):
                    return exact
        *folders, name = written.strip().replace("\\", "/").split("/")
        alike = self._narrowed(self.named(name), folders, source)
        found = [path for path in alike if self._may_be(path, folders, source, split)]
        if not found:
            if folders and _exists(outside := source.parent / "/".join([*folders, name])):
                return outside
            if unread := self._unread.get(_folded(name)):
                raise UserError(f"{unread} is in an image format that is not read. Convert it to PNG, JPEG or TIFF.")
            other = f" ({alike[0]} has its name, but is in another folder)" if alike else ""
            raise UserError(
                f"The image {written} of {source} is missing{other}. Restore it, or take it out of the labels."
            )
        return found[0] if len(found) == 1 else self._best(found, folders, name, source, split)

    def _may_be(self, path: Path, folders: list[str], source: Path, split: str | None) -> bool:
        """Splits and videos number their images alike, so one that has a folder of its own never borrows another's."""
        if _ends(path, folders):
            return True
        if split and split in self.splits and self.tree.split_of(path) not in (split, None):
            return False
        own = folders[-1] if folders else source.parent.name
        has_folder = not split_word(own) and self._folders.get(own, set()) - (set() if folders else {source.parent})
        return not has_folder or own in path.parts

    def _best(self, found: list[Path], folders: list[str], name: str, source: Path, split: str | None) -> Path:
        def fit(path: Path) -> tuple[int, ...]:
            is_preview = source.parent in path.parent.parents and not self.image_folder(path)
            return (
                _ends(path, folders),
                self.tree.split_of(path) == split,
                not is_preview,
                len(shared_start(path.parts[:-1], source.parts[:-1])),
                len(set(path.parts[:-1]) & set(source.parts[:-1])),
                bool(self.image_folder(path)),
                _stem(path.name) == _stem(name),
                _is_common(path),
            )

        *others, best = sorted(found, key=fit)
        if fit(others[-1]) == fit(best):
            key = f"dataset.{split or 'train'}"
            raise UserError(
                f"{source} could mean {others[-1]} or {best}. Remove one, or give the split's labels and images: "
                f"{key}=LABELS {key}_images=DIR."
            )
        self._won[source.parent].add(best.parent)
        self._lost[source.parent].update(path.parent for path in others)
        return best

    def is_stand_in(self, image: Path, source: Path) -> bool:
        """Whether it lies among copies, such as masks, that the files beside `source` have always passed over."""
        return image.parent in self._lost[source.parent] and image.parent not in self._won[source.parent]


def _ends(path: Path, folders: list[str]) -> int:
    """How many of the innermost folders are as written."""
    return len(shared_start(path.parts[-2::-1], folders[::-1]))


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name that is too long for a path
        return False
