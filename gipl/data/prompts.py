"""The text that an open-vocabulary detector is given for each class."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gipl.config.schema import DatasetConfig
from gipl.data.records import squashed, tidy
from gipl.data.tree import within_limit
from gipl.errors import UserError
from gipl.files import read_yaml


def class_prompts(
    classes: Sequence[str], dataset: DatasetConfig, template: str, learned: Mapping[str, str] | None = None
) -> tuple[str, ...]:
    """The template around each class's words: from `prompts`, `prompts_file` or the preset, or else its name.

    A class that an earlier model has `learned` keeps its prompt, unless the user has written one.
    """
    kept = dict(learned or {})
    preset = {squashed(name): text for name, text in dataset.words.items()}  # each copy has its own spelling
    words = {name: preset.get(squashed(name)) or re.sub(r"[_-]+", " ", name).strip() for name in classes}
    sources = [(dataset.prompts_file, _read(Path(dataset.prompts_file).expanduser()))] if dataset.prompts_file else []
    for source, written in [*sources, ("dataset.prompts", dataset.prompts)]:
        prompts = {tidy(name): tidy(text) for name, text in written.items()}
        if unknown := [name for name in prompts if name not in words]:
            raise UserError(
                f"{source} has a prompt for {', '.join(unknown)}, but the dataset has no such class. "
                f"Its classes are: {', '.join(classes)}."
            )
        words.update(prompts)
        kept = {name: prompt for name, prompt in kept.items() if name not in prompts}
    return tuple(kept.get(name, template.replace("{}", words[name])) for name in classes)


def _read(path: Path) -> dict[str, str]:
    remedy = "Write one line per class in UTF-8, as in `RBC: red blood cell`."
    if not path.is_file():
        raise UserError(f"dataset.prompts_file names {path}, which is not a file. {remedy}")
    prompts = read_yaml(within_limit(path))
    if not isinstance(prompts, dict) or not all(isinstance(text, str) and text.strip() for text in prompts.values()):
        raise UserError(f"{path} does not give a text for each class that it names. {remedy}")
    return prompts
