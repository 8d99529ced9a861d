"""Composing the runs of a command with Hydra.

It uses Hydra's config loader and not `hydra.main`, which reads `sys.argv`, sets up logging and starts one run at a
time. So every run is known before the first one starts, and gipl can be called from another Hydra program.
"""

import copy
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, cast

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import ConfigCompositionException, HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gipl.config.launcher import Local, Slurm, read_launcher
from gipl.config.overrides import check_override, explain, key_of, readable
from gipl.config.paths import HOME
from gipl.config.plugins import importable
from gipl.config.schema import Config
from gipl.config.search import Search, read_search, read_sweeper
from gipl.config.validate import unknown_key, validate
from gipl.errors import UserError, first_few

USE_OUTPUT_DIR = "gipl names each run's folder itself. Choose where they go with output_dir=DIR."
# Hydra's settings that gipl cannot follow, each with the value that it has when nobody sets it.
UNSUPPORTED: dict[str, tuple[object, str]] = {
    "run.dir": (".", USE_OUTPUT_DIR),
    "sweep.dir": (".", USE_OUTPUT_DIR),
    "sweep.subdir": (".", USE_OUTPUT_DIR),
    "output_subdir": (None, "Each run's settings are in its result.json."),
    "job.chdir": (False, "gipl stays in the working folder."),
    "job.env_set": ({}, "Export the variables, or on SLURM use hydra.launcher.setup."),
    "verbose": (False, "The libraries' warnings are in each run's run.log."),
    "callbacks": ({}, "For Lightning callbacks, use the key callbacks."),
    "sweeper.max_batch_size": (None, "On SLURM, use hydra.launcher.array_parallelism."),
}


@dataclass(frozen=True)
class Sweep:
    """What one command asks for."""

    runs: list[tuple[Sequence[str], Config]]  # each with the overrides that composed it
    typed: dict[str, str]  # each key that the command line sets, with its override
    slurm: Slurm | None
    jobs: int | Literal["auto"] = 1  # the runs at once on this machine
    search: Search | None = None  # with one, `runs` only show each choice, and each interval's bounds


class Loader(ConfigLoaderImpl):
    """Reads YAML files from the user's folders first, then from `conf/`, and presets from `multirun/`."""

    def __init__(self, config_dirs: Sequence[Path] = ()) -> None:
        path = create_config_search_path(f"file://{HOME / 'conf'}")
        path.append("presets", f"file://{HOME}", SearchPathQuery(provider="main"))
        for folder in config_dirs:
            if not folder.is_dir():
                raise UserError(f"--config-dir names {folder}, which is not a folder. Check the path.")
            if (folder / "config.yaml").is_file():
                raise UserError(
                    f"{folder / 'config.yaml'} would replace gipl's own config.yaml. Rename it to NAME.yaml, start it "
                    "with `defaults: [config, _self_]`, and add --config-name NAME."
                )
            path.prepend("user", f"file://{folder.absolute()}", SearchPathQuery(provider="hydra"))
        super().__init__(path)

    def get_group_options(self, group_name: str, *arguments: Any, **named: Any) -> list[str]:
        """Of the folders beside `multirun/`, only that one is a group."""
        options = super().get_group_options(group_name, *arguments, **named)
        return [name for name in options if group_name or name == "multirun" or not (HOME / name).is_dir()]


@contextmanager
def using_hydra(config_dirs: Sequence[Path] = ()) -> Iterator[None]:
    """Set up the global state that Hydra's loader reads, and turn its errors into ours."""
    before = version.getbase()
    version.setbase("1.3")
    setup_globals()
    if "name" not in JobRuntime().conf:
        JobRuntime().set("name", "gipl")
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(explain(error)) from error
    except RecursionError as error:
        raise UserError(
            f"A YAML file in {first_few(config_dirs)} includes itself through its defaults. To build on one of gipl's "
            "files, give yours another name."
        ) from error
    except (yaml.YAMLError, ValueError, OSError, AssertionError) as error:
        raise UserError(_broken_file(config_dirs) or explain(error)) from error
    finally:
        version.VersionBase.instance().version_base = before


def _broken_file(config_dirs: Sequence[Path]) -> str | None:
    """Most of the errors in reading a file do not name it."""
    for path in (path for folder in config_dirs for path in sorted(folder.rglob("*.yaml"))):
        try:
            OmegaConf.load(path)
        except (yaml.YAMLError, ValueError, OSError) as error:
            return f"{path} cannot be read: {' '.join(str(error).split())}. Write KEY: VALUE lines, in UTF-8."
    return None


def compose(
    overrides: Sequence[str], config_dirs: Sequence[Path] = (), config_name: str = "config", multirun: bool = False
) -> Sweep:
    words = [readable(word) if "=" in word else word for word in overrides]
    for word in words:
        check_override(word)
    with using_hydra(config_dirs), importable(config_dirs):
        composer = _Composer(Loader(config_dirs), config_name)
        parsed = composer.parser.parse_overrides(words)
        swept = [one for one in parsed if one.is_sweep_override()]
        if clash := [one.input_line for one in swept if one.is_hydra_override()]:
            raise UserError(f"{clash[0]} lists several values, but a command has one launcher and sweeper. Give one.")
        hydra = composer([one for one in parsed if not one.is_sweep_override() and _is_early(one)]).hydra
        _check_supported(hydra)
        typed = {key_of(word): word for word in words if not word.startswith("~")}
        launcher = read_launcher(hydra.launcher)
        plain = Sweep([], typed, None, launcher.jobs) if isinstance(launcher, Local) else Sweep([], typed, launcher)
        # Of two overrides with one key the later counts, so the command line wins over a preset.
        preset = [f"{key}={values}" for key, values in (hydra.sweeper.params or {}).items()]

        def config_of(line: Sequence[str]) -> Config:
            with using_hydra(config_dirs), importable(config_dirs):
                return validate(composer.values(line))

        if optuna := read_sweeper(hydra.sweeper):
            search = read_search(optuna, [*composer.parser.parse_overrides(preset), *parsed], config_of)
            flags = [*(f"--config-dir={folder}" for folder in config_dirs[-1:])]
            flags += [f"--config-name={config_name}"] * (config_name != "config")
            return replace(plain, runs=list(search.corners()), search=replace(search, flags=flags))
        if intervals := [one.input_line for one in swept if one.is_interval_sweep()]:
            raise UserError(f"{intervals[0]} is an interval, which only a search can take. Add hydra/sweeper=optuna.")
        if multirun or hydra.mode == RunMode.MULTIRUN:
            [lines] = BasicSweeper.split_arguments([*composer.parser.parse_overrides(preset), *parsed], None)
        elif swept:
            raise UserError(
                f"{swept[0].input_line} lists several values. To run each, add -m to gipl train. For one list, write "
                "KEY=[A,B], and for one text, put it in quotes."
            )
        else:
            lines = [words]
        return replace(plain, runs=[(line, config_of(line)) for line in lines])


def _is_early(override: Override) -> bool:
    """Whether it can choose a YAML file, or set one of Hydra's own keys."""
    key = override.key_or_group
    return override.is_hydra_override() or not ("." in key or key in ("shots", "shot", "seed"))


def _sets_a_number(override: Override) -> bool:
    is_change = override.type == OverrideType.CHANGE and not override.package
    return is_change and not _is_early(override) and isinstance(override.value(), int | float)


def _resolved(composed: DictConfig) -> tuple[dict[str, Any], str]:
    """Our settings as plain values, and all the `${...}` that they were resolved from."""
    settings = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    references = " ".join(re.findall(r"\$\{[^'\"]*", str(OmegaConf.to_container(settings))))
    return cast(dict[str, Any], OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)), references


class _Composer:
    """Composes each choice of YAML files once, and applies the plain values to a copy. Composing takes far longer."""

    def __init__(self, loader: Loader, config_name: str) -> None:
        self.loader, self.config_name, self.parser = loader, config_name, OverridesParser.create(loader)
        self.composed: dict[tuple[str, ...], DictConfig] = {}
        self.resolved: dict[tuple[str, ...], tuple[dict[str, Any], str]] = {}
        self.parsed = cache(self.parser.parse_override)

    def __call__(self, overrides: Sequence[Override]) -> DictConfig:
        early = [one for one in overrides if _is_early(one)]
        if (lines := tuple(str(one.input_line) for one in early)) not in self.composed:
            self.composed[lines] = self._load(early)
        config = copy.deepcopy(self.composed[lines])
        for override in (one for one in overrides if not _is_early(one)):
            with _naming_an_unknown_key([override]):
                self.loader._apply_overrides_to_config([override], config)
        return config

    def values(self, line: Sequence[str]) -> dict[str, Any]:
        """The resolved settings. Most sweeps vary only numbers, which are set in a plain copy: OmegaConf's is slow."""
        overrides = list(map(self.parsed, line))
        count = len(list(takewhile(lambda one: _is_early(one) or _sets_a_number(one), reversed(overrides))))
        last = overrides[len(overrides) - count :]  # nothing that comes after these could undo them
        numbers = list(filter(_sets_a_number, last))
        rest = [*overrides[: len(overrides) - count], *filter(_is_early, last)]
        if (lines := tuple(str(one.input_line) for one in rest)) not in self.resolved:
            try:
                self.resolved[lines] = _resolved(self(rest))
            except OmegaConfBaseException:  # one of the numbers may be what is missing
                return _resolved(self(overrides))[0]
        values, references = copy.deepcopy(self.resolved[lines])
        for override in numbers:
            *sections, name = path = override.key_or_group.split(".")
            section = reduce(
                lambda part, key: part.get(key) if isinstance(part, dict) else None, sections, cast(Any, values)
            )
            if not isinstance(section, dict) or name not in section or any(part in references for part in path):
                return _resolved(self(overrides))[0]
            section[name] = override.value()
        return values

    def _load(self, overrides: Sequence[Override]) -> DictConfig:
        # As additions, so that a key which the launcher or sweeper lacks reaches its reader and gets a message.
        lines = [
            ("++" if str(one.input_line).startswith(("hydra.launcher.", "hydra.sweeper.")) else "")
            + str(one.input_line)
            for one in overrides
        ]
        with _naming_an_unknown_key(overrides):
            config = self.loader.load_configuration(self.config_name, lines, RunMode.RUN)
        if "output_dir" not in config:
            raise UserError(
                f"{self.config_name}.yaml lacks gipl's settings. Start it with `defaults: [config, _self_]`."
            )
        return config


@contextmanager
def _naming_an_unknown_key(overrides: Sequence[Override]) -> Iterator[None]:
    """Hydra's own advice would be to add a +, which helps only for a class's own settings."""
    try:
        yield
    except ConfigCompositionException as error:
        for key in (one.key_or_group for one in overrides if not one.is_hydra_override()):
            if str(error).startswith(f"Could not override '{key}'.\n"):
                can_add = key.startswith(("optimizer.", "schedule.", "callbacks.", "loggers.", "dataset.prompts"))
                raise UserError(
                    f"{key} is not in any YAML file. To add it, put + in front." if can_add else unknown_key(key)
                ) from error
        raise


def _check_supported(hydra: DictConfig) -> None:
    values = OmegaConf.to_container(hydra)
    for key, (unset, remedy) in UNSUPPORTED.items():
        if reduce(lambda section, name: section.get(name), key.split("."), cast(Any, values)) != unset:
            raise UserError(f"gipl does not follow hydra.{key}. Remove it. {remedy}")
