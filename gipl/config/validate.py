"""From Hydra's composed config to a checked `Config`, with every fault in one message."""

import difflib
import re
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import getitem
from typing import Any

from pydantic import BaseModel, ValidationError

from gipl.config.component import Component
from gipl.config.plugins import is_ours, source_digest
from gipl.config.schema import Config
from gipl.errors import UserError


def setting_keys(section: type[BaseModel] = Config, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        key = prefix + (field.alias or name)
        if name != "source" or not issubclass(section, Component):
            yield key
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from setting_keys(field.annotation, f"{key}.")


def unknown_key(key: str) -> str:
    keys = list(setting_keys())
    same_ending = [known for known in keys if known.split(".")[-1] == key.split(".")[-1]]
    longer = [known for known in keys if known.startswith(key)]
    close = same_ending or longer[:2] or difflib.get_close_matches(key, keys, n=2, cutoff=0.7)
    guess = f" Did you mean {' or '.join(close)}?" if close else ""
    return f"There is no setting {key}.{guess} `gipl train --help` lists them all."


def validate(values: dict[str, Any]) -> Config:
    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        raise UserError("\n".join(describe_faults(error.errors()))) from error
    for key, component in config.components.items():
        if component.own_settings and is_ours(component.target):  # which has no settings beyond the schema's
            raise UserError(unknown_key(f"{key}.{min(component.own_settings)}"))
        if source := source_digest(component.target):
            reduce(getitem, key.split(".", 1), values)["_source_"] = source
            config = Config.model_validate(values)
    return config


def describe_faults(faults: Iterable[Any], section: type[BaseModel] = Config, prefix: str = "") -> Iterator[str]:
    """A sentence for each of pydantic's errors."""
    keys = set(setting_keys(section))
    reasons: dict[str, list[str]] = {}
    for fault in faults:
        path = [str(step) for step in fault["loc"]]
        if fault["type"] == "extra_forbidden":
            yield unknown_key(prefix + ".".join(path))
        elif fault["type"] == "missing":
            yield f"The setting {prefix}{'.'.join(path)} is needed. Set it, and do not remove it."
        else:
            # Pydantic adds list positions and the arms of a union to the path.
            key = ".".join(path[:2]) if ".".join(path[:2]) in keys else path[0]
            key = ".".join(path[:3]) if key in ("callbacks", "loggers") else key
            reasons.setdefault(f"{prefix}{key}={fault['input']}", []).append(_reason(fault))
    for setting, (first, *others) in reasons.items():
        alternatives = "".join(f", or {other.removeprefix('It should be ')}" for other in dict.fromkeys(others))
        yield f"{setting} is not valid. {first}{alternatives}."


def _reason(fault: Any) -> str:
    if fault["type"] in ("model_type", "dict_type"):
        return "It should be a section with keys of its own"
    if fault["type"] == "tuple_type":
        return "It should be a list, as in [a,b]"
    return re.sub(r"^\w+ should", "It should", fault["msg"].removeprefix("Value error, "))
