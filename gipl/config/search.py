"""The settings of `hydra/sweeper=optuna`. They have the names of Hydra's own Optuna plugin."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from omegaconf import DictConfig, OmegaConf
from pydantic import ValidationError

from gipl.config.fields import Count, Frozen, Natural
from gipl.config.schema import Config
from gipl.config.validate import describe_faults
from gipl.errors import UserError


class Sampler(Frozen):
    seed: Natural
    n_startup_trials: Natural


class Optuna(Frozen):
    n_trials: Count
    n_jobs: Count
    metric: Literal["AP50", "AP", "F1"]
    direction: Literal["maximize"]
    sampler: Sampler


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    log: bool = False
    step: int | None = None  # None for real numbers

    @property
    def ends(self) -> tuple[str, str]:
        return str(self.low), str(self.high)


Space = Mapping[str, Interval | tuple[str, ...]]  # for each searched key, its interval or its choices


@dataclass(frozen=True)
class Search:
    settings: Optuna
    fixed: Sequence[str]  # the overrides of every trial
    space: Space
    config_of: Callable[[Sequence[str]], Config]
    flags: Sequence[str] = ()  # those that chose the user's own YAML files

    def trial(self, values: Mapping[str, object]) -> tuple[list[str], Config]:
        """Its overrides and settings. Only validation images may score it."""
        line = [*self.fixed, *(f"{key}={value}" for key, value in values.items())]
        if (config := self.config_of(line)).eval.split == "auto":
            config = config.changed({"eval.split": "val"})
        if config.eval.split not in ("val", "rest"):
            raise UserError(
                f"A search cannot optimise the score on eval.split={config.eval.split}: the best trial's score would "
                "say little about new images. Remove it to search on val, and then score the best settings once."
            )
        return line, config

    def corners(self) -> list[tuple[list[str], Config]]:
        """Trials that show each choice, and each end of an interval, so that all are checked before the first runs."""
        options = {key: own.ends if isinstance(own, Interval) else own for key, own in self.space.items()}
        first = {key: own[0] for key, own in options.items()}
        return [self.trial(first), *(self.trial(first | {key: one}) for key, own in options.items() for one in own[1:])]


def read_sweeper(sweeper: DictConfig) -> Optuna | None:
    """None stands for trying every combination."""
    values: Any = OmegaConf.to_container(sweeper, resolve=True)
    target, _ = values.pop("_target_", ""), values.pop("params", None)
    if target.endswith(".BasicSweeper"):
        if unused := [key for key, value in values.items() if value is not None]:
            raise UserError(f"hydra.sweeper.{unused[0]} would have no effect. Add hydra/sweeper=optuna.")
        return None
    if target != f"{__name__}.Optuna":
        raise UserError(f"The sweeper {target} is not supported. Use hydra/sweeper=optuna, or none.")
    if unknown := values.keys() - Optuna.model_fields.keys():
        raise UserError(
            f"There is no setting hydra.sweeper.{min(unknown)}. The sweeper has {', '.join(Optuna.model_fields)} and "
            "params. It needs no storage: the same command replays the finished trials, and goes on."
        )
    if "test" in str(values["metric"]).lower():
        raise UserError("A search cannot optimise the test score. Set hydra.sweeper.metric to AP50, AP or F1.")
    try:
        return Optuna.model_validate(values)
    except ValidationError as error:
        raise UserError("\n".join(describe_faults(error.errors(), Optuna, "hydra.sweeper."))) from error


def read_search(
    settings: Optuna, overrides: Sequence[Override], config_of: Callable[[Sequence[str]], Config]
) -> Search:
    """Of two overrides with one key, the later counts."""
    by_key = {one.key_or_group: one for one in overrides}.values()
    space = {one.get_key_element(): _values(one) for one in by_key if one.is_sweep_override()}
    if not space:
        raise UserError(
            "hydra/sweeper=optuna has nothing to search. Give a setting several values, as in lora.rank=4,8,32, or an "
            "interval: 'detector.lr=tag(log,interval(1e-5,1e-3))'."
        )
    return Search(settings, [str(one.input_line) for one in by_key if not one.is_sweep_override()], space, config_of)


def _values(override: Override) -> Interval | tuple[str, ...]:
    sweep: Any = override.value()
    log = "log" in sweep.tags
    if isinstance(sweep, IntervalSweep):
        assert sweep.start is not None
        assert sweep.end is not None
        values = Interval(sweep.start, sweep.end, log, 1 if isinstance(sweep.start, int) else None)
    elif isinstance(sweep, RangeSweep) and isinstance(steps := sweep.range(), range) and steps and steps.step > 0:
        values = Interval(steps[0], steps[-1], log, steps.step)
    elif choices := tuple(dict.fromkeys(override.sweep_string_iterator())):
        return choices
    else:
        raise UserError(f"{override.input_line} has no values. Correct it.")
    if values.low > values.high or (log and (values.low <= 0 or values.step not in (None, 1))):
        raise UserError(f"{override.input_line} should go from low to high and, with log, start above 0 with no step.")
    return values
