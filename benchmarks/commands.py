"""Whole commands, from start to exit and from empty caches."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from benchmarks.stock_run import kind_of_step
from benchmarks.workbench import planned
from gipl.config.compose import compose
from gipl.data.export import coco_file
from gipl.data.images import load_image
from gipl.data.task import Tasks
from gipl.files import read_json, write_json
from gipl.planning.plan import plan_run

# A warm-up of 140 steps or a fine-tune of 200, and three rounds of 100. More steps would flatter the cache.
RECIPE = ["branch=pseudo", "branch.rounds=3", "detector.min_steps=200", "detector.epochs=16", "detector.batch_size=2"]
THRESHOLDS = ["0.01", "0.02", "0.041", "0.084", "0.17", "0.34", "0.7"]
STUDY = ["shots=1,5,10", "lora.rank=4,8,32,128"]
SHARE = 0.06  # of the steps and test images of one of a sweep's runs, which the baseline takes


def timed(*arguments: str | Path) -> tuple[float, float, str]:
    """A Python module's seconds, peak resident gigabytes and output."""
    with tempfile.TemporaryFile("w+") as output:
        start, peak = time.monotonic(), 0
        process = psutil.Popen([sys.executable, "-m", *map(str, arguments)], stdout=output)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        seconds = time.monotonic() - start
        if process.returncode:
            sys.exit(f"This failed: {' '.join(map(str, arguments))}")
        output.seek(0)
        return seconds, peak / 1e9, output.read()


def _ours(output: Path, *overrides: str, graphs: Path | None = None) -> dict[str, float]:
    """The blocks' conversion to ONNX counts too, unless the folder `graphs` already holds them."""
    with patch.dict(os.environ, HF_ASSETS_CACHE=str(graphs or output / "graphs")):
        seconds, peak, _ = timed("gipl", "train", *overrides, f"output_dir={output}")
    best = max(read_json(path)["metrics"]["AP50"] for path in output.glob("*/result.json"))
    return {"seconds": seconds, "peak_gb": peak, "AP50": best}


def _baseline(scratch: Path, share: float, sample: Sequence[str], sweep: Sequence[str] = ()) -> dict[str, Any]:
    """The run `sample`, with a share of its steps and test images, extrapolated to all of the sweep's or its own."""
    seconds, peak, output = timed("benchmarks.stock_run", str(share), *sample)
    said, tasks = json.loads(output.splitlines()[-1]), Tasks()
    each = {kind: spent / count for kind, (count, spent) in said["timed"].items()}
    runs = compose([f"output_dir={scratch / 'planned'}", *(sweep or sample)], multirun=True).runs
    whole = len(runs) * (seconds - sum(spent for _, spent in said["timed"].values()))
    for plan in (plan_run(config, tasks) for _, config in runs):
        whole += sum(stage.steps * each[kind_of_step(stage)] for stage in plan.chain)
        whole += len(plan.task.scored.images) * each["images"]
    row = {"baseline_seconds": whole, "baseline_peak_gb": peak, "extrapolated": share < 1 or len(runs) > 1}
    return row if row["extrapolated"] else {**row, "baseline_AP50": said["AP50"]}


def run(scratch: Path, overrides: Sequence[str], share: float) -> dict[str, Any]:
    """Ours goes before the baseline, and again after it with the blocks converted."""
    first = _ours(scratch / "first", *overrides)
    baseline = _baseline(scratch, share, overrides)
    later = _ours(scratch / "later", *overrides, graphs=scratch / "first" / "graphs")["seconds"]
    note = f"With the blocks converted, the run takes {later:.0f} s."
    return {**baseline, **first, "converted_seconds": later, "note": note}


def sweep(scratch: Path, overrides: Sequence[str]) -> dict[str, Any]:
    common = [*overrides, *RECIPE]
    swept = [*common, f"threshold.score={','.join(THRESHOLDS)}"]
    baseline = _baseline(scratch, SHARE, [*common, f"threshold.score={THRESHOLDS[-1]}"], swept)
    return {**baseline, **_ours(scratch / "sweep", "-m", *swept)}


def lora_study(scratch: Path, overrides: Sequence[str]) -> dict[str, Any]:
    common = [word for word in overrides if not word.startswith("shots=")]
    baseline = _baseline(scratch, SHARE, [*common, "shots=5", "lora.rank=8"], [*common, *STUDY])
    return {**baseline, **_ours(scratch / "study", "-m", *common, *STUDY)}


def start(scratch: Path) -> str:
    dry_run = ["train", "dry_run=true", f"output_dir={scratch / 'demo'}"]
    first = timed("gipl", *dry_run)[0]
    commands = {"--help": ["--help"], "a dry run": dry_run}
    commands |= {"status": ["status", str(scratch / "sweep")]} if (scratch / "sweep").is_dir() else {}
    times = [f"{name} {timed('gipl', *words)[0]:.1f} s" for name, words in commands.items()]
    return f"Start: {', '.join(times)}; {first:.1f} s for the dry run that draws the demo."


def scaling(scratch: Path, overrides: Sequence[str]) -> str:
    """A zero-shot run on the test images, and on ten copies of each that differ in their brightness."""
    task, measured = planned(scratch, *overrides).task, []
    for copies in (1, 10):
        (root := scratch / f"copies-{copies}" / "test").mkdir(parents=True)
        images = []
        for number, image in enumerate(task.scored.images * copies):
            shift = number // len(task.scored.images)
            load_image(image).point([min(255, value + shift) for value in range(256)] * 3).save(root / f"{number}.jpg")
            images.append(replace(image, id=number + 1, name=f"{number}.jpg"))
        write_json(
            root.parent / "annotations/test.json", coco_file(tuple(images), task.classes, task.scored.category_ids)
        )
        data = [f"dataset.root={root.parent}", "branch=zero_shot"]
        measured.append(_ours(scratch / f"scaling-{copies}", *overrides, *data))
    time_ratio, memory_ratio = (measured[1][name] / measured[0][name] for name in ("seconds", "peak_gb"))
    return f"Ten times the test images take {time_ratio:.1f} times as long, and {memory_ratio:.2f} times the memory."
