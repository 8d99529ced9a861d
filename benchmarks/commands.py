"""Whole commands, from start to exit and from an empty feature cache."""

import json
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from benchmarks.workbench import planned
from gipl.data.export import coco_file
from gipl.data.images import load_image
from gipl.files import read_json, write_json

# A warm-up of 140 steps or a fine-tune of 200, and three rounds of 100. More steps would flatter the cache.
RECIPE = ["branch=pseudo", "branch.rounds=3", "detector.min_steps=200", "detector.epochs=16", "detector.batch_size=2"]
THRESHOLDS = ["0.01", "0.02", "0.041", "0.084", "0.17", "0.34", "0.7"]
SHARE = 0.06  # of the steps of one of the sweep's runs, which the baseline takes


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


def _ours(output: Path, *overrides: str) -> dict[str, float]:
    seconds, peak, _ = timed("gipl", "train", *overrides, f"output_dir={output}")
    best = max(read_json(path)["metrics"]["AP50"] for path in output.glob("*/result.json"))
    return {"seconds": seconds, "peak_gb": peak, "AP50": best}


def _baseline(share: float, *overrides: str) -> tuple[float, float, dict[str, float]]:
    seconds, peak, output = timed("benchmarks.stock", str(share), *overrides)
    return seconds, peak, json.loads(output.splitlines()[-1])


def run(scratch: Path, overrides: Sequence[str]) -> dict[str, Any]:
    """Ours goes before and after the baseline, and counts with its mean."""
    before = _ours(scratch / "before", *RECIPE, *overrides)
    seconds, peak, said = _baseline(1, *RECIPE, *overrides)
    after = _ours(scratch / "after", *RECIPE, *overrides)
    baseline = {"baseline_seconds": seconds, "baseline_peak_gb": peak, "baseline_AP50": said["AP50"]}
    return {**baseline, **after, "seconds": (before["seconds"] + after["seconds"]) / 2}


def sweep(scratch: Path, overrides: Sequence[str]) -> dict[str, Any]:
    seconds, peak, said = _baseline(SHARE, *RECIPE, *overrides, f"threshold.score={THRESHOLDS[-1]}")
    whole = seconds + said["step_seconds"] * (said["all_steps"] / said["steps"] - 1)
    note = f"The sweep's baseline is extrapolated from one run of {said['steps']:.0f} of its {said['all_steps']} steps."
    ours = _ours(scratch / "sweep", "-m", *RECIPE, *overrides, f"threshold.score={','.join(THRESHOLDS)}")
    return {"baseline_seconds": len(THRESHOLDS) * whole, "baseline_peak_gb": peak, **ours, "note": note}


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
