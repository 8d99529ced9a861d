"""The text that an open-vocabulary detector is given for each class."""

import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from gipl.config.schema import DatasetConfig
from gipl.data.records import tidy
from gipl.errors import UserError


def class_prompts(classes: Sequence[str], dataset: DatasetConfig, template: str) -> tuple[str, ...]:
    """The template around each class's words: from `prompts`, else from `prompts_file`, else its name."""
    words = {name: re.sub(r"[_-]+", " ", name).strip() for name in classes}
    sources = [(dataset.prompts_file, _read(Path(dataset.prompts_file).expanduser()))] if dataset.prompts_file else []
    for source, written in [*sources, ("dataset.prompts", dataset.prompts)]:
        prompts = {tidy(name): tidy(text) for name, text in written.items()}
        if unknown := [name for name in prompts if name not in words]:
            raise UserError(
                f"{source} has a prompt for {', '.join(unknown)}, but the dataset has no such class. "
                f"Its classes are: {', '.join(classes)}."
            )
        words.update(prompts)
    return tuple(template.replace("{}", words[name]) for name in classes)


def _read(path: Path) -> dict[str, str]:
    remedy = "Write one line per class in UTF-8, as in `RBC: red blood cell`."
    if not path.is_file():
        raise UserError(f"dataset.prompts_file names {path}, which is not a file. {remedy}")
    try:
        # The base loader builds only text, so classes named `no` or `007` keep their names, and no tag runs.
        prompts = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}. {remedy}") from error
    if not isinstance(prompts, dict) or not all(isinstance(text, str) and text.strip() for text in prompts.values()):
        raise UserError(f"{path} does not give a text for each class that it names. {remedy}")
    return prompts
