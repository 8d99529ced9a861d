"""gipl against the usual stack, side by side in one run. docs/speed.md has the method.

    python benchmarks/speed.py [--json FILE] [--cars DIR] [--only ROW ...] [--precision float32]

On a CPU it needs the `cars` dataset and OWL-ViT's weights, and takes about 20 minutes on two cores. On a GPU it runs
`benchmarks.gpu`, which needs neither.
"""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks import commands, gpu
from benchmarks.operations import compare, matrix_limit
from benchmarks.random_weights import random_weights
from gipl.files import write_json
from gipl.hub.specs import Compute
from gipl.nn.hardware import Hardware, choose_hardware
from gipl.terminal import say, show_table

SHARED = Path(os.environ.get("GIPL_SHARED") or Path(__file__).resolve().parents[2] / "shared")
COLUMNS = {
    **{"baseline_seconds": "baseline s", "seconds": "gipl s", "ratio": "ratio"},
    **{"baseline_peak_gb": "baseline GB", "peak_gb": "gipl GB", "baseline_AP50": "baseline AP50", "AP50": "gipl AP50"},
    "share_of_limit": "share of the limit",
}


def works(scratch: Path, cars: Path, precision: str) -> dict[str, Callable[[], dict[str, Any] | str]]:
    def operation(kind: str, detector: str, *more: str) -> dict[str, Any]:
        model = data
        if detector != "owlvit":
            weights = random_weights(detector, scratch)
            model = [f"detector={detector}", f"detector.weights={weights}", f"train.precision={precision}"]
        return compare(kind, scratch, [*model, "branch=finetune", *more])

    data = ["dataset=coco", f"dataset.root={cars}", "shot=file", "shots=5", f"train.precision={precision}"]
    data.append("refine=none")  # the baseline has no second stage
    rows: dict[str, Callable[[], dict[str, Any] | str]] = {
        "predict": partial(operation, "predict", "owlvit"),
        "lora_step": partial(operation, "step", "owlvit", "lora=direct", "lora.rank=8", "detector.lora_blocks=all"),
        "grounding_dino": partial(operation, "noise", "grounding_dino"),
    }
    if not cars.is_dir():
        sys.exit(f"{cars} is not a folder. Give the cars dataset with --cars.")
    whole = {name: partial(getattr(commands, name), scratch, data) for name in ("run", "sweep", "scaling")}
    return {**whole, **rows, "start": partial(commands.start, scratch)}


def machine(hardware: Hardware) -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else f"model name: {platform.processor()}\n"
    name = info.partition("model name")[2].partition(":")[2].partition("\n")[0].strip()
    return f"{name}, {torch.get_num_threads()} threads, {hardware.precision}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--cars", type=Path, metavar="DIR", default=SHARED / "data" / "cars")
    parser.add_argument("--only", nargs="+", metavar="ROW")
    parser.add_argument("--precision", choices=("auto", "float32"), default="auto")
    options = parser.parse_args()
    hardware = choose_hardware(Compute(device="auto", precision=options.precision))
    if hardware.device == "cuda":
        gpu.measure(hardware, options.only, options.json)
        return
    limit = matrix_limit(hardware.dtype)
    rows, notes = {}, [f"The limit is {limit:,.0f} GFLOP/s, in one large matrix product."]
    with tempfile.TemporaryDirectory() as scratch:
        known = works(Path(scratch), options.cars.resolve(), options.precision)
        if unknown := set(options.only or ()) - known.keys():
            parser.error(f"there is no row {', '.join(unknown)} here; choose from {', '.join(known)}")
        for name in options.only or known:
            say(f"Measuring {name}.", "dim")
            if isinstance(row := known[name](), str):
                notes.append(row)
                continue
            if "baseline_seconds" in row:
                row["ratio"] = row["baseline_seconds"] / row["seconds"]
            if "gflop" in row:
                row["share_of_limit"] = row["gflop"] / row["seconds"] / limit
            rows[name] = {**row, "machine": machine(hardware)}
            notes += [row["note"]] if "note" in row else []
    shown = [key for key in COLUMNS if any(key in row for row in rows.values())]
    cells = [[name, *(f"{row[key]:,.2f}" if key in row else "" for key in shown)] for name, row in rows.items()]
    show_table(machine(hardware), ["", *(COLUMNS[key] for key in shown)], cells)
    say("\n".join(notes))
    if options.json:
        write_json(options.json, rows, indent=2)


if __name__ == "__main__":
    main()
