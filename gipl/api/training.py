"""`gipl.train`, and the typed result that it returns."""

import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from gipl.api.isolation import isolated
from gipl.config.compose import compose
from gipl.errors import UserError
from gipl.stopping import Stopped
from gipl.store.result import read_result
from gipl.sweep.launch import launch
from gipl.terminal import command


class Scores(TypedDict):
    """In percent. A class that has no true box has None."""

    AP50: float | None
    AP: float | None
    VOC07: NotRequired[float | None]


class Metrics(TypedDict):
    """In percent."""

    AP50: float
    AP: float
    VOC07: NotRequired[float]  # on DOTA
    # At the model's default threshold and an IoU of 0.5, for a run's own model. `best_F1` is at the best threshold.
    precision: NotRequired[float]
    recall: NotRequired[float]
    F1: NotRequired[float]
    best_F1: NotRequired[float]
    count_ratio: NotRequired[float]  # boxes for each true object, which is no percentage
    max_detections: int
    per_class: dict[str, Scores]


@dataclass(frozen=True)
class Run:
    folder: Path
    metrics: Metrics | None  # None if the dataset has no held-out labels
    baselines: dict[str, Metrics] = field(repr=False)  # of the models in `eval.baselines`, and `unrefined`
    result: dict[str, Any] = field(repr=False)  # all of `result.json`


def train(*overrides: str, config_dir: str | Path | None = None) -> Run:
    """Train and score one run, or find that it is finished. The overrides are those of `gipl train`.

    `config_dir` is a folder of your own YAML files and classes. A fault in the settings or data raises `UserError`.
    """
    config_dirs = [Path(config_dir).expanduser()] if config_dir else []
    try:
        with isolated(config_dirs):
            sweep = compose(overrides, config_dirs)
            if len(sweep.runs) > 1 or sweep.search:
                raise UserError("gipl.train does one run. Call it in a loop, or use the command gipl train -m.")
            if sweep.runs[0][1].dry_run or (sweep.slurm and not sweep.slurm.wait):
                raise UserError("gipl.train returns a finished run. For a dry run or wait=false, use the command.")
            plans = launch(sweep, command("gipl", "train", *overrides))
    except Stopped as stop:  # the run has saved its progress, and the signal now goes to the caller's own handler
        signal.raise_signal(stop.number)
        raise KeyboardInterrupt from stop
    assert plans is not None
    result = read_result(plans[0].folder)
    return Run(plans[0].folder, result["metrics"], result["baselines"], result)
