"""Which of a folder's JSON files hold the COCO labels of each split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gipl.data.formats.source import Part, Source
from gipl.data.splits import SPLITS, SplitNames, split_word
from gipl.data.tree import within_limit
from gipl.errors import UserError, listing
from gipl.files import read_json

SAMPLE = 20
NAMED_LIKE_COCO = re.compile("coco|annotation|instances|result", re.IGNORECASE)


def coco_files(paths: Sequence[Path]) -> list[Path]:
    """Among the largest few files, those that list images and categories, which other tools' JSON files do not."""
    found = []
    for path in sorted(paths, key=lambda path: -path.stat().st_size)[:SAMPLE]:
        with suppress(UserError):
            if isinstance(content := read_json(within_limit(path)), dict) and {"images", "categories"} <= set(content):
                found.append(path)
    return sorted(found)


def is_shot_file(path: Path) -> bool:
    """Whether it holds a few-shot draw of the train split, as `5_shot.json` does and `screenshots.json` does not."""
    return bool(re.search(r"(\d|(?<![a-z])(few|one|k))[_-]?shot", path.stem.lower()))


def choose_files(part: Part, source: Source) -> dict[str, tuple[Path, Part]]:
    """The file of each split, by its own name or its folder's."""
    if part.labels is None:
        return {part.split or "test": (part.images.tree.root, part)}
    named: dict[str | None, list[Path]] = defaultdict(list)
    files = source.tree.ending(".json") if part.split in (None, "train") else []
    stems = SplitNames(path.stem for path in files)
    for path in files:
        if shots := re.fullmatch(r"(\d+)[_-]?shots?", path.stem.lower()):
            named[f"{shots[1]}_shot"].append(path)
        elif not part.split:
            named[stems.split_of(path.stem) or source.tree.split_of(path)].append(path)
    if part.split:
        named[part.split] = part.labels.ending(".json") or part.labels.files[:1]
    unnamed = named.pop(None, [])
    for split in {"val", "test"} - named.keys() if "train" in named else ():  # beside train.json, my_test.json is clear
        named[split] = [path for path in unnamed if split_word(path.stem) == split]
    if "train" not in named and not part.split:
        # A file that is named like COCO's but is broken gets its own message, rather than passing for another tool's.
        unnamed = [path for path in unnamed if not is_shot_file(path)]
        train = coco_files(unnamed) or [path for path in unnamed if NAMED_LIKE_COCO.search(path.name)]
        named["train"] = train if len(train) == 1 or all(name in SPLITS for name in named) else []

    chosen = {}
    shot_files = sorted(str(name) for name in named if name not in SPLITS)
    wanted = [name for name in shot_files if source.shots and re.fullmatch(source.shots, name)]
    if source.shots and not wanted and re.escape(source.shots) == source.shots:
        offered = ", ".join(f"{name}.json" for name in shot_files)
        remedy = f"Set shots to match one of {offered}, or use" if offered else "Use"
        raise UserError(f"shot=file needs {source.shots}.json, which {source.tree.root} lacks. {remedy} shot=instance.")
    for name in (*wanted, *SPLITS):
        paths = named.get(name, [])
        if len(paths) > 1:
            paths = [path for path in paths if not re.search("trainval|test-dev", path.name)] or paths
        if len(paths) > 1:
            paths = [path for path in paths if path.name.startswith("instances_")] or coco_files(paths)
        if len(paths) > 1:
            key = name if name in SPLITS else "train"
            raise UserError(
                f"Several files could hold the labels of {name}. Name the file of each split, as in "
                f"dataset.{key}=FILE:{listing(paths)}"
            )
        if paths:
            chosen[name] = paths[0], part
    return chosen
