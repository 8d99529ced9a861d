"""Which names of files and folders stand for a split. `train2017` does, and `train_station` does not."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
IMAGE_WORDS = ("images", "image", "imgs", "img", "jpegimages")
# Beside a split's word, these say how the files are stored, and not what they show.
NEUTRAL_WORDS = frozenset(
    (
        *(*SPLIT_WORDS, *IMAGE_WORDS, "jpeg", "pictures", "photos", "labels", "label", "annotations", "annotation"),
        *("instances", "gt", "data", "dataset", "obj", "set", "split", "part", "dev", "challenge", "v"),
        *("coco", "yolo", "voc", "xml", "json", "txt"),
    )
)


@cache
def words_in(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_A-Za-z]+", name))


@cache
def split_word(*names: str) -> str | None:
    """The split whose word is in the innermost of these names that has one, whatever else that name says."""
    for name in reversed(names):
        splits = {SPLIT_WORDS[word] for word in words_in(name) if word in SPLIT_WORDS}
        if len(splits) == 1 or splits == {"train", "val"}:
            return min(splits)
    return None


def _subject(name: str) -> frozenset[str]:
    return frozenset(words_in(name)) - NEUTRAL_WORDS


class SplitNames:
    """Tells the splits among a dataset's names.

    A name with other words in it is a split only if another split has the same words, as `cars_train` and `cars_test`.
    """

    def __init__(self, names: Iterable[str]) -> None:
        splits = {name: split for name in set(names) if (split := split_word(name))}
        by_subject = defaultdict(set)
        for name, split in splits.items():
            by_subject[_subject(name)].add(split)
        self._plain = {name: split for name, split in splits.items() if not _subject(name)}
        self._paired = {name: split for name, split in splits.items() if len(by_subject[_subject(name)]) > 1}

    def split_of(self, *names: str) -> str | None:
        """The split of a path with these folder names. The innermost counts, and a plain name before any other."""
        return next(
            (known[name] for known in (self._plain, self._paired) for name in names[::-1] if name in known), None
        )
