"""`gipl train`, whose flags are Hydra's."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser

from gipl.api.isolation import isolated
from gipl.config.compose import Loader, compose, using_hydra
from gipl.config.overrides import readable
from gipl.errors import UserError
from gipl.logs import keeping_logging
from gipl.sweep.launch import launch
from gipl.terminal import command, waiting
from gipl.tracking.summary import show_next


def train(arguments: Sequence[str]) -> None:
    parser = get_args_parser()
    parser.prog, parser.usage = "gipl train", "%(prog)s [-m] [--config-dir DIR] [KEY=VALUE ...]"
    flags = parser.parse_intermixed_args(arguments)
    config_dirs = [Path(folder).expanduser() for folder in (flags.config_path, flags.config_dir) if folder]
    config_name = flags.config_name or "config"
    if flags.experimental_rerun:
        raise UserError("gipl does not read --experimental-rerun. To resume a run, give its command again.")
    if flags.help or flags.hydra_help or flags.cfg or flags.info:
        _show(parser, flags, config_dirs, config_name)
        return
    if flags.resolve or flags.package:
        raise UserError("--resolve and --package only change how the settings are shown. Add --cfg job.")
    with isolated([*config_dirs, Path()]):
        with waiting("Reading the settings"):
            sweep = compose(flags.overrides, config_dirs, config_name, flags.multirun)
        typed = command("gipl", "train", *arguments)
        if sweep.search:
            from gipl.sweep.search import search  # Optuna takes a while to import

            search(sweep, sweep.search, typed)
            return
        plans = launch(sweep, typed)
    if plans and len(plans) == 1:
        show_next(plans[0], config_dirs)


def _show(parser: argparse.ArgumentParser, flags: argparse.Namespace, config_dirs: list[Path], name: str) -> None:
    flags.overrides = [readable(word) if "=" in word else word for word in flags.overrides]
    with using_hydra(config_dirs), keeping_logging():
        hydra = Hydra("gipl", Loader(config_dirs))
        if flags.help:
            hydra.app_help(name, parser, flags)
        elif flags.hydra_help:
            hydra.hydra_help(name, parser, flags)
        elif flags.cfg:
            hydra.show_cfg(name, flags.overrides, flags.cfg, flags.package, flags.resolve)
        else:
            hydra.show_info(flags.info, name, flags.overrides)
