"""The default method with one part changed at a time, in validation AP50.

    python -m benchmarks.ablation DIR data_dir=DATA [overrides]

It resumes, and two copies share the work. No run's key holds the labeller's constants, so each variant has a folder of
its own in DIR, with links to the default's features and warm-ups.
"""

import sys
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any
from unittest.mock import patch

from benchmarks.development import draws
from benchmarks.workbench import planned
from gipl.data.records import Image
from gipl.files import slug
from gipl.pseudo.odds import WEIGHTS
from gipl.pseudo.proposals import propose
from gipl.pseudo.selection import accept_or_ignore
from gipl.runs.plan import Plan
from gipl.runs.result import read_result
from gipl.sweep.local import run_here


def _without_regions(*arguments: Any) -> Image:
    image = accept_or_ignore(*arguments)
    return replace(image, boxes=tuple(box for box in image.boxes if box.source == "given" or not box.ignore))


THREE_ROUNDS = {"runs.recipes.ROUNDS": {"auto": 3}}
VARIANTS: dict[str, dict[str, Any]] = {
    "the default": {},
    "warm-up: all the rest is background": {"runs.recipes.WARMUP_UNKNOWN": 0},
    "warm-up: none is": {"runs.recipes.WARMUP_UNKNOWN": 1},
    "no pseudo boxes, only ignored regions": {"pseudo.labellers.SURE": 2, "pseudo.labellers.LEAST": 2},
    "a fixed line": {"pseudo.labellers.LEAST": 0.6},
    "no ignored regions": {"pseudo.labellers.accept_or_ignore": _without_regions},
    "no mirrored view": {"pseudo.labellers.propose": lambda image, views, nms: propose(image, views[:1], nms)},
    **{f"no {cue} cue": {"pseudo.odds.WEIGHTS": {**WEIGHTS, cue: 0}} for cue in ("size", "group", "few")},
    "three rounds": THREE_ROUNDS,
    "three rounds, unanchored": {**THREE_ROUNDS, "pseudo.labellers._averaged": lambda found, _: found},
}


def _link(shared: Path, plan: Plan) -> None:
    plan.store.mkdir(parents=True, exist_ok=True)
    for source in (shared / "features", plan.chain[0].folder_in(shared)):
        with suppress(FileExistsError):
            if source.is_dir():
                (plan.store / source.name).symlink_to(source.resolve())


def measure(folder: Path, variant: str, overrides: list[str]) -> list[dict[str, Any]]:
    with ExitStack() as changes:
        for name, value in VARIANTS[variant].items():
            changes.enter_context(patch(f"gipl.{name}", value))
        plans = [planned(folder / slug(variant), *draw, *overrides) for _, draw in draws()]
        for plan in plans if VARIANTS[variant] else ():
            _link(folder / slug(next(iter(VARIANTS))) / "outputs" / "stages", plan)
        run_here(plans)
    return [read_result(plan.folder) for plan in plans]


def main(folder: Path, overrides: list[str]) -> None:
    results = {variant: measure(folder, variant, overrides) for variant in VARIANTS}
    default = [result["metrics"]["AP50"] for result in next(iter(results.values()))]
    print("| Variant | 1 shot | 5 shots | Change | Precision | Recall |\n|---|---|---|---|---|---|")
    for variant, runs in results.items():
        by_shots = defaultdict(list)
        for run in runs:
            by_shots[run["config"]["shots"]].append(run["metrics"]["AP50"])
        changes = [run["metrics"]["AP50"] - before for run, before in zip(runs, default, strict=True)]
        cells = [f"{fmean(scores):.1f}" for scores in by_shots.values()]
        cells.append(f"{fmean(changes):+.1f} ± {stdev(changes) / len(changes) ** 0.5:.1f}")
        for name in ("precision", "recall"):
            shares = [share for run in runs if (share := run["rounds"][-1][name]) is not None]
            cells.append(f"{fmean(shares):.0f}" if shares else "")
        print(f"| {variant} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
