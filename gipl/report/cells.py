"""A cell is the runs that differ only in their seed. This finds the cells of a study, and what each one says."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from scipy.special import stdtrit

from gipl.report.entries import Entry, Measured, Settings

FIRST = ("dataset", "detector", "shot", "shots", "branch", "generator", "threshold", "lora", "lora.rank", "refine")
WORDS = (
    "",
    "zero_shot",
    "finetune",
    "generative",
    "pseudo",
    "both",
    "none",
    "auto",
    "direct",
    "after_finetune",
    "instance",
    "image",
)  # in the order of a paper's rows

Quantity = Callable[[Measured], float | None]


@dataclass(frozen=True)
class Summary:
    mean: float | None
    spread: float | None  # the sample standard deviation
    n: int
    gaps: str = ""  # the runs that belong here and have no value
    signed: bool = False
    digits: int = 1
    by_seed: Mapping[int, float] = field(default_factory=dict)
    standing: Literal["", "best", "close"] = ""  # among the cells that it is compared with
    mark: str = ""  # whether a difference is clear of the seeds' noise; see `noise.LEGEND`

    @property
    def has_fault(self) -> bool:
        """Whether a run has failed or is not done. One that had no labels to score on is neither."""
        return any(gap and not gap.endswith("unscored") for gap in self.gaps.split(", "))

    def text(self, plus_minus: str = "±") -> str:
        if self.mean is None:
            return self.gaps
        number = f"{round(self.mean, self.digits) + 0.0:{'+' if self.signed else ''},.{self.digits}f}"
        spread = "" if self.spread is None else f" {plus_minus} {self.spread:,.{self.digits}f}"
        mark = f" {self.mark}" if self.mark else ""
        return f"{number}{spread}{mark} (n={self.n}{'; ' if self.gaps else ''}{self.gaps})"


def is_clear(differences: Sequence[float]) -> bool | None:
    """Whether the 95% interval of their mean leaves out 0. None if there are too few to tell."""
    if (count := len(differences)) < 2:
        return None
    error = statistics.stdev(differences) / math.sqrt(count)
    return bool(abs(statistics.fmean(differences)) > stdtrit(count - 1, 0.975) * error)


def varying(settings: Sequence[Settings]) -> list[str]:
    """The keys whose values differ, but not those that merely follow their group's choice, as a rate its detector."""
    keys = dict.fromkeys([*FIRST, *(key for one in settings for key in one)])
    found = []
    for key in keys:
        group = "dataset" if key.startswith("select.") else key.partition(".")[0]  # which a preset sets
        # What follows a dataset's name in brackets tells its test data apart, and is no choice of the user's.
        pairs = {(one.get(group, "").partition(" (")[0], one[key]) for one in settings if key in one}
        follows = (
            key != group
            and group in ("dataset", "detector", "branch", "augment", "generator")
            and len(pairs) == len({choice for choice, _ in pairs})
        )
        if len({value for _, value in pairs}) > 1 and not follows:
            found.append(key)
    return found


def in_order(values: Iterable[str]) -> list[tuple[int, float, str]]:
    """A sort key that puts 5 before 10, and a baseline before what is compared with it."""

    def one(value: str) -> tuple[int, float, str]:
        if value in WORDS:
            return 0, WORDS.index(value), ""
        try:
            return (1, number, value) if math.isfinite(number := float(value)) else (2, 0, value)
        except ValueError:
            return 2, 0, value

    return [one(value) for value in values]


def group_by(entries: Iterable[Entry], keys: Sequence[str]) -> dict[tuple[str, ...], list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[tuple(entry.settings.get(key, "") for key in keys)].append(entry)
    return {values: groups[values] for values in sorted(groups, key=in_order)}


def metric(name: str, class_name: str | None = None) -> Quantity:
    return lambda model: (model.metrics if class_name is None else model.metrics["per_class"][class_name]).get(name)


def of_round(index: int, name: str) -> Quantity:
    return lambda model: model.rounds[index].get(name)


def summarise(cell: Sequence[Entry], quantity: Quantity, digits: int = 1) -> Summary:
    models = _models(cell)
    values = [quantity(entry.measured) for entry in models if entry.measured]
    summary = _summary(values, [_gap(entry) for entry in models if not entry.measured], False, digits)
    by_seed = {entry.seed: quantity(entry.measured) for entry in cell if entry.measured}
    return replace(summary, by_seed={seed: value for seed, value in by_seed.items() if value is not None})


def difference(cell: Sequence[Entry], quantity: Quantity) -> Summary:
    """Each run less the plain fine-tune of its own seed, so that the luck of the draw cancels."""
    models = _models(cell)
    if not any(entry.baseline for entry in models):
        return Summary(None, None, 0)
    pairs = [(quantity(e.measured), quantity(e.baseline)) for e in models if e.measured and e.baseline]
    gains = [own - base for own, base in pairs if own is not None and base is not None]
    gaps = [
        "unpaired" if entry.measured else _gap(entry) for entry in models if not (entry.measured and entry.baseline)
    ]
    return replace(_summary(gains, gaps, True, 1), mark="*" if is_clear(gains) else "")


def _models(cell: Sequence[Entry]) -> list[Entry]:
    """Each model once: seeds that share a run, as those of zero-shot do, are no evidence of a small spread."""
    return list({entry.identity.model: entry for entry in reversed(cell)}.values())


def _gap(entry: Entry) -> str:
    return "unscored" if entry.status.has_result else entry.status.state


def _summary(found: Sequence[float | None], gaps: Sequence[str], signed: bool, digits: int) -> Summary:
    values = [value for value in found if value is not None]
    return Summary(
        mean=statistics.fmean(values) if values else None,
        spread=statistics.stdev(values) if len(values) > 1 else None,
        n=len(values),
        gaps=", ".join(f"{count} {gap}" for gap, count in sorted(Counter(gaps).items())),
        signed=signed,
        digits=digits,
    )
