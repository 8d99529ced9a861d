"""The table of `+multirun=ablation`: each variant's validation AP50, and its paired change from the default's.

    python -m benchmarks.ablation OUTPUT_DIR data_dir=DATA [overrides]

It first does any of the preset's runs that are not finished.
"""

import sys
from collections import defaultdict
from statistics import fmean, stdev

from gipl.commands.train import train
from gipl.config.compose import compose
from gipl.data.task import Tasks
from gipl.planning.plan import plan_run
from gipl.store.result import read_result

VARIANT = "+multirun/variant="


def main(output: str, overrides: list[str]) -> None:
    train(arguments := ["+multirun=ablation", f"output_dir={output}", *overrides])
    tasks, results = Tasks(), defaultdict(list)
    for words, config in compose(arguments).runs:
        [variant] = (word.removeprefix(VARIANT) for word in words if word.startswith(VARIANT))
        results[variant].append(read_result(plan_run(config, tasks).folder))
    default = [result["metrics"]["AP50"] for result in results["default"]]
    print("| Variant | 1 shot | 5 shots | Change | Precision | Recall |\n|---|---|---|---|---|---|")
    for variant, runs in results.items():
        cells = [f"{fmean(run['metrics']['AP50'] for run in runs if run['config']['shots'] == k):.1f}" for k in (1, 5)]
        changes = [run["metrics"]["AP50"] - before for run, before in zip(runs, default, strict=True)]
        cells.append(f"{fmean(changes):+.1f} ± {stdev(changes) / len(changes) ** 0.5:.1f}")
        for name in ("precision", "recall"):
            shares = [share for run in runs if (share := run["rounds"][-1][name]) is not None]
            cells.append(f"{fmean(shares):.0f}" if shares else "")
        print(f"| {variant} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
