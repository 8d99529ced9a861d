"""Importing the classes that the settings name, before anything is trained or queued."""

import inspect
from collections.abc import Mapping, Sequence
from tempfile import TemporaryDirectory

from gipl.config.component import Component
from gipl.config.method import ADAMW, Calibration
from gipl.config.plugins import import_class, is_ours
from gipl.config.schema import Config
from gipl.errors import UserError
from gipl.generate.requests import PLUGIN_ARGUMENTS
from gipl.logs import quiet_libraries

BASES = {
    "detector": "gipl.detectors.base.Detector",
    "threshold": "gipl.pseudo.base.Labeller",
    "generator": "gipl.generate.base.Generator",
    "optimizer": "torch.optim.Optimizer",
    "schedule": "torch.optim.lr_scheduler.LRScheduler",
    "callbacks": "pytorch_lightning.Callback",
    "loggers": "pytorch_lightning.loggers.Logger",
}
# The keys that do nothing but reach a class's constructor.
ARGUMENTS = {
    "threshold": ("score", *Calibration.model_fields),
    "generator": PLUGIN_ARGUMENTS,
    "schedule": ("warmup_share",),
}


def check_plugins(configs: Sequence[Config], typed: Mapping[str, str]) -> None:
    """Refuse a class that cannot be used, and a setting on the command line that the user's class does not take."""
    for config in configs:
        own = {key: one for key, one in config.components.items() if not is_ours(one.target) and one.bare != ADAMW}
        for key, component in own.items():
            quiet_libraries()
            _try_to_build(key.partition(".")[0], component, config)
    for key, override in typed.items():
        section, _, name = key.partition(".")
        if name in ARGUMENTS.get(section, ()) and not any(_takes(config, section, name) for config in configs):
            target = configs[0].components[section].target
            raise UserError(
                f"{override} would have no effect. {target} has no argument {name}. Remove it, or add that."
            )


def _try_to_build(section: str, component: Component, config: Config) -> None:
    base = import_class(BASES[section])
    component.load(base)
    if section in ("threshold", "callbacks"):
        if isinstance(component.build(base), import_class("pytorch_lightning.callbacks.EarlyStopping")):
            raise UserError("A stage must take all its steps, so remove EarlyStopping. Use select.split in its place.")
    elif section == "loggers":
        with TemporaryDirectory() as folder:
            component.build(base, save_dir=folder)
    elif section in ("optimizer", "schedule"):
        import torch

        from gipl.training.module import optimizer_and_schedule

        groups = [{"params": [torch.nn.Parameter(torch.zeros(1))], "lr": config.detector.class_lr}]
        optimizer_and_schedule(groups, config.optimizer, config.schedule, config.detector.weight_decay, steps=100)


def _takes(config: Config, section: str, name: str) -> bool:
    component = config.components[section]
    read_by_the_generative_stage = section == "threshold" and config.generates
    return (
        is_ours(component.target)
        or read_by_the_generative_stage
        or name in inspect.signature(component.load()).parameters
    )
