"""Hands gipl all the runs of a `-m` command at once, so that it can check them before any starts.

Hydra loads a sweeper only from this namespace, and imports every module here in every Hydra program: keep it light.
"""

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import filter_overrides
from hydra.plugins import sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class Sweeper(sweeper.Sweeper):
    def __init__(self, params: dict[str, str] | None) -> None:
        self.preset = [f"{key}={values}" for key, values in (params or {}).items()]

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.loader, self.command_config = hydra_context.config_loader, config

    def sweep(self, arguments: list[str]) -> None:
        from hydra._internal.core_plugins.basic_sweeper import BasicSweeper

        from gipl.launch import run_all

        # Of two overrides with one key, the later counts, so the command line wins over a preset.
        overrides = OverridesParser.create(self.loader).parse_overrides([*self.preset, *arguments])
        [combinations] = BasicSweeper.split_arguments(overrides, max_batch_size=None)
        jobs = []
        for combination in combinations:
            composed = self.loader.load_sweep_config(self.command_config, list(combination))
            jobs.append((filter_overrides(combination), composed))
        run_all(jobs, arguments, self.command_config.hydra.launcher)
