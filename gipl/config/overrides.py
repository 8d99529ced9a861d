"""Checks on single overrides before Hydra composes them, and plain versions of its errors."""

import os

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException

from gipl.config.validate import setting_keys
from gipl.errors import UserError
from gipl.terminal import command

PATH_KEYS = (
    *("dataset.root", "dataset.prompts_file", "dataset.unlabelled", "detector.weights", "data_dir", "output_dir"),
    *("generator.folder", "generator.store", "generator.model"),
    *(f"dataset.{split}{ending}" for split in ("train", "val", "test") for ending in ("", "_images")),
)
QUOTES = ("'", '"')
WORD_KEYS = ("detector.prompt", "generator.prompt", "dataset.domain")


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        return False
    return True


def _quoted(value: str) -> str:
    return QuotedString(value, Quote.single).with_quotes()


def _looks_like_a_number(value: str) -> bool:
    return value.replace(".", "").replace("_", "").isdigit()


def readable(override: str) -> str:
    """The override in a form that Hydra reads as it was meant: its grammar rejects accents and brackets in paths."""
    key, _, value = override.partition("=")
    quoted = f"{key}={_quoted(value)}"
    name = key.lstrip("+")
    is_text = name in PATH_KEYS or name in WORD_KEYS or name.startswith("dataset.prompts.")
    # Hydra would also read the folder 007 as the number 7.
    if is_text and _looks_like_a_number(value):
        return quoted
    values = [part.strip() for part in value.split(",")]
    has_number = name in PATH_KEYS and not value.startswith(QUOTES) and any(map(_looks_like_a_number, values))
    if _parses(override) and not has_number:
        return override
    if not _parses(quoted):
        raise UserError(
            f"The key in {override} holds a character that Hydra cannot read. "
            "For a class name, list the prompts in a YAML file and pass dataset.prompts_file=FILE."
        )
    if is_text and ("," not in value or (name in PATH_KEYS and os.path.exists(value))):  # noqa: PTH110  # never raises
        return quoted
    swept = f"{key}={','.join(part if part.startswith(QUOTES) else _quoted(part) for part in values)}"
    if name in PATH_KEYS and all(values) and _parses(swept):
        return swept
    several = f' For a sweep, quote each value: "{swept}"' if len(values) > 1 else ""
    raise UserError(f'Hydra cannot read {override}. If that is one value, quote it: "{quoted}"{several}')


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def check_override(override: str) -> None:
    """Refuse an override for which Hydra's own message, or its silence, would mislead."""
    key = key_of(override)
    if key.startswith("dataset.prompts.") and not override.startswith(("+", "~")):
        raise UserError(f"A prompt is a new key, so it needs ++ in front: {command('++' + override)}")
    if key.endswith(".name") and key in setting_keys():
        raise UserError(f"{key} only records a choice. Make it with {override.replace('.name', '', 1)}.")
    if key in ("detector.parts", "detector.options"):
        raise UserError(f"{key} only describes the detector. Remove {override}.")
    if key == "hydra.searchpath":
        raise UserError("gipl does not read hydra.searchpath. Give your folder with --config-dir DIR.")


def explain(error: Exception) -> str:
    text = str(error).split("\n\n")[0].strip()
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return f"There is no {group}={option}. Choose from {', '.join(error.options)}."
    if "missing EQUAL" in text:
        return f"{text.splitlines()[0]}. Write KEY=VALUE, as in shots=5."
    return f"{text}\nCheck the overrides against `gipl train --help`."
