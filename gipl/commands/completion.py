"""Tab completion, through Hydra's shell scripts: `eval "$(gipl -sc install=bash)"`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from hydra._internal.hydra import Hydra

from gipl.config.compose import Loader, using_hydra
from gipl.errors import UserError

SHELLS = ("bash", "zsh", "fish")


def complete(arguments: Sequence[str], commands: Sequence[str]) -> None:
    action, _, shell = next((word for word in arguments if "=" in word), "").partition("=")
    if action not in ("install", "uninstall", "query") or shell not in SHELLS:
        raise UserError(f'For tab completion, run: eval "$(gipl -sc install=bash)". It knows {", ".join(SHELLS)}.')
    if action == "query":
        with suppress(UserError):  # a half-typed command often does not compose
            print("\n".join(_suggestions(os.environ.get("COMP_LINE", ""), commands)))
        return
    with using_hydra():
        Hydra("gipl", Loader()).shell_completion("config", [f"{action}={shell}"])


def _suggestions(line: str, commands: Sequence[str]) -> list[str]:
    words = [*line.split(), *[""] * line.endswith(" ")][1:]
    if words and words[0].endswith(".py"):  # python train.py
        words[0] = "train"
    if len(words) < 2:
        return [name for name in commands if name.startswith("".join(words))]
    if words[0] not in ("train", "check") or words[-1].startswith("-") or words[-2] in ("--config-dir", "-cd"):
        return []  # the shell then offers file names
    folders = [Path(value).expanduser() for flag, value in pairwise(words) if flag in ("--config-dir", "-cd")]
    overrides = [word for word in words[1:-1] if "=" in word and "," not in word and not word.startswith("-")]
    with using_hydra():
        [plugin] = Hydra.get_shell_to_plugin_map(Loader(folders))["bash"]
        return plugin._query("config", " ".join([*overrides, words[-1]]))
