"""From Hydra's composed config to a checked `Config`, with every fault in one message."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any

from omegaconf import DictConfig, OmegaConf
from pydantic import BaseModel, ValidationError

from gipl.config.schema import Config
from gipl.errors import UserError


def setting_keys(section: type[BaseModel] = Config, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        key = prefix + (field.alias or name)
        yield key
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from setting_keys(field.annotation, f"{key}.")


def unknown_key(key: str) -> str:
    keys = list(setting_keys())
    same_ending = [known for known in keys if known.split(".")[-1] == key.split(".")[-1]]
    close = same_ending or difflib.get_close_matches(key, keys, n=2, cutoff=0.7)
    guess = f" Did you mean {' or '.join(close)}?" if close else ""
    return f"There is no setting {key}.{guess} `gipl train --help` lists them all."


def validate(composed: DictConfig) -> Config:
    settings = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    values = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise UserError("\n".join(_describe(error.errors()))) from error


def _describe(faults: Iterable[Any]) -> Iterator[str]:
    keys = set(setting_keys())
    wanted: dict[str, list[str]] = {}
    for fault in faults:
        path = [str(step) for step in fault["loc"]]
        if fault["type"] == "extra_forbidden":
            yield unknown_key(".".join(path))
        elif fault["type"] == "missing":
            yield f"The setting {'.'.join(path)} is needed. Do not remove it."
        else:
            # Pydantic adds list positions and the arms of a union to the path.
            key = ".".join(path[:2]) if ".".join(path[:2]) in keys else path[0]
            wanted.setdefault(f"{key}={fault['input']}", []).append(fault["msg"].removeprefix("Input should be "))
    for setting, options in wanted.items():
        yield f"{setting} is not valid. It should be {', or '.join(options)}."
