"""The command line's overrides, before Hydra composes them, and its complaints about them."""

import os
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException

from gipl.config.launcher import Slurm
from gipl.config.validate import setting_keys, unknown_key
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


def _check_launcher_key(key: str, maybe_chosen: bool) -> None:
    if key.split(".")[2] not in Slurm.model_fields:
        raise UserError(
            f"There is no setting {key}. For several GPUs, set train.devices. "
            f"The launcher has {', '.join(Slurm.model_fields)}."
        )
    if not maybe_chosen:
        raise UserError(f"{key} would have no effect. Add hydra/launcher=slurm.")


def typed_settings(overrides: Sequence[str]) -> dict[str, str]:
    """Each of our keys that the overrides set, with the override. Raises on a key that does not exist."""
    known = set(setting_keys())
    typed = {}
    for override in overrides:
        key = override.partition("=")[0].lstrip("+~")
        if key == "hydra/launcher" and override.partition("=")[2].startswith(("submitit", "joblib", "ray", "rq")):
            raise UserError(f"{override} is not supported. Use hydra/launcher=slurm, or none.")
        if key.startswith("hydra.launcher."):
            _check_launcher_key(key, any(word.startswith(("hydra/launcher=", "+")) for word in overrides))
        if key == "multirun" or key.startswith(("hydra.", "hydra/")):
            continue
        if key.startswith("dataset.prompts."):
            if not override.startswith(("+", "~")):
                raise UserError(f"A prompt is a new key, so it needs ++ in front: {command('++' + override)}")
        elif key not in known:
            if override.startswith("+") and "." not in key:
                continue  # it may be a group of the user's own, and the schema refuses it if it is not
            raise UserError(unknown_key(key))
        elif key.endswith(".name"):
            raise UserError(f"{key} only records a choice. Make it with {override.replace('.name', '', 1)}.")
        elif key in ("detector.parts", "detector.options"):
            raise UserError(f"{key} only describes the detector. Remove {override}.")
        typed[key] = override
    return typed


def explain(error: Exception) -> str:
    text = str(error).split("\n\n")[0].strip()
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return f"There is no {group}={option}. Choose from {', '.join(error.options)}."
    if "missing EQUAL" in text:
        return f"{text.splitlines()[0]}. Write KEY=VALUE, as in shots=5."
    if text.startswith("Ambiguous value"):
        return f"{text.splitlines()[0]}. To run each value, add -m. For a list, use KEY=[A,B]; for one text, quotes."
    return f"{text}\nCheck the overrides against `gipl train --help`."
