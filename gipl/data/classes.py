"""Which of the names in the label files are classes: several spellings can be one, and a placeholder is none."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gipl.data.records import Dataset, squashed

PLACEHOLDERS = ("background", "bg", "ignore", "na")  # as in __background__ or N/A


def folded(name: str) -> str:
    """The name without its case, and with a space wherever `_` or `-` joins two words."""
    return re.sub(r"(?<=[^\W_])[ _-](?=[^\W_])", " ", name).casefold()


def join_spellings(files: Iterable[Iterable[str]], notes: list[str]) -> dict[str, str]:
    """The class of each name in the files: its most common spelling, or of equals the first.

    Spellings that one file has side by side, such as `a` and `A`, are meant to differ, and stay apart.
    """
    counts, apart = Counter[str](), set[str]()
    for file in files:
        counts.update(names := list(dict.fromkeys(file)))
        apart.update(key for key, count in Counter(map(folded, names)).items() if count > 1)
    alike = defaultdict(list)
    for name, _ in counts.most_common():
        alike[folded(name)].append(name)
    for key, names in alike.items():
        if len(names) > 1 and key not in apart:
            notes.append(f"The names {' and '.join(names)} are read as one class, {names[0]}.")
    return {name: name if key in apart else names[0] for key, names in alike.items() for name in names}


def join_classes(files: Sequence[Sequence[str]], notes: list[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """From each file's list of names: the classes in order of appearance, and the class number of every spelling."""
    spellings = join_spellings(files, notes)
    classes = tuple(dict.fromkeys(spellings[name] for names in files for name in names))
    return classes, {name: classes.index(spelling) for name, spelling in spellings.items()}


def without_placeholders(dataset: Dataset, notes: list[str]) -> Dataset:
    """Tools list a class such as `Background` to fill id 0. Unless it has a box, nothing should learn or predict it."""
    dropped = {label for label, name in enumerate(dataset.classes) if squashed(name) in PLACEHOLDERS}
    if dropped:
        dropped -= {box.label for split in dataset.splits.values() for image in split.images for box in image.boxes}
    if not 0 < len(dropped) < len(dataset.classes):
        return dataset
    notes += [f"{dataset.classes[label]} has no box, and is not a class." for label in sorted(dropped)]
    new = {old: new for new, old in enumerate(sorted(set(range(len(dataset.classes))) - dropped))}
    splits = {
        name: replace(
            split,
            images=tuple(
                replace(image, boxes=tuple(replace(box, label=new[box.label]) for box in image.boxes))
                for image in split.images
            ),
            category_ids={new[label]: id_ for label, id_ in split.category_ids.items() if label in new},
        )
        for name, split in dataset.splits.items()
    }
    return replace(dataset, classes=tuple(dataset.classes[old] for old in new), splits=splits)
