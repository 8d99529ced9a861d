"""The files that name a dataset's classes in order: Ultralytics' YAML, or text with one name to a line."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gipl.data.formats.lines import read_lines
from gipl.data.formats.source import Source
from gipl.data.prediction_folder import RECORD
from gipl.data.records import tidy
from gipl.data.tree import within_limit
from gipl.errors import UserError
from gipl.files import read_yaml

TEXT_ENDINGS = ("classes.txt", ".names", "_darknet.labels")
OTHER_TEXT_NAMES = ("labels.txt", "names.txt", "class_names.txt", "labelmap.txt")  # also used for other things


class ClassList(NamedTuple):
    file: Path
    classes: list[str]
    settings: Mapping[str, Any]  # all that a YAML file says


def class_lists(source: Source) -> list[ClassList]:
    """The dataset's YAML class lists or, without any, its text ones. The likeliest comes first."""
    found = []
    for path in source.tree.ending(".yaml", ".yml"):
        is_ours = b"names" in within_limit(path).read_bytes().replace(b"\0", b"")  # another tool's need not parse
        if is_ours and isinstance(content := read_yaml(path), dict) and "names" in content:
            found.append(ClassList(path, _checked(path, content["names"]), content))
    if len(found) == 1 and found[0].file.with_name(RECORD).exists():  # labelImg adds a new class to its own list only
        for longer in (_text_list(path) for path in source.tree.ending("classes.txt")):
            if longer.classes[: len(found[0].classes)] == found[0].classes:
                return [found[0]._replace(classes=longer.classes)]
    others = [
        path
        for path in source.tree.ending(*OTHER_TEXT_NAMES)
        if path.name.lower() in OTHER_TEXT_NAMES and not source.parts[0].images.named(path.stem)
    ]
    for path in () if found else source.tree.ending(*TEXT_ENDINGS) or others:
        found.append(_text_list(path))
    return sorted(found, key=lambda one: (len(one.file.parts), one.file.stem != "data"))


def _text_list(path: Path) -> ClassList:
    return ClassList(path, _checked(path, "\n".join(read_lines(path)).rstrip().split("\n")), {})


def _checked(file: Path, names: Any) -> list[str]:
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) and tidy(name) for name in names):
        raise UserError(f"{file} does not give a name to each class from 0 up. List them with no gap or blank line.")
    classes = [tidy(name) for name in names]
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise UserError(f"{file} gives two classes the name {repeated[0]}. Make each name unique.")
    return classes
