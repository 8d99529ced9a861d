"""gipl against the usual stack, side by side in one run. docs/speed.md has the method.

    python benchmarks/speed.py [--json FILE] [--cars DIR] [--only ROW ...] [--precision float32] [--avx2] [--share S]

On a CPU it needs the `cars` dataset and the default weights, and takes about an hour on two cores. On a GPU it runs
`benchmarks.gpu`, which needs neither.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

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


def works(scratch: Path, cars: Path, precision: str, share: float) -> dict[str, Callable[[], dict[str, Any] | str]]:
    if not cars.is_dir():
        sys.exit(f"{cars} is not a folder. Give the cars dataset with --cars.")
    default = ["dataset=coco", f"dataset.root={cars}", "shot=file", "shots=5", f"train.precision={precision}"]
    alone = [*default, "refine=none"]
    lora = ["branch=finetune", "lora=direct", "lora.rank=8", "detector.lora_blocks=all"]

    def with_default_run(kind: str) -> dict[str, Any]:
        commands.timed("gipl", "train", *default, f"output_dir={scratch / 'outputs'}")
        return compare(kind, scratch, default)

    def grounding_dino() -> dict[str, Any]:
        model = ["detector=grounding_dino", f"detector.weights={random_weights('grounding_dino', scratch)}"]
        return compare("noise", scratch, [*model, f"train.precision={precision}", "branch=finetune"])

    return {
        "predict": partial(compare, "predict", scratch, [*alone, "branch=finetune"]),
        "refined_predict": partial(with_default_run, "refined"),
        "default_vs_owl": partial(with_default_run, "refined_against_owl"),
        "run": partial(commands.run, scratch, default, share),
        "lora_step": partial(compare, "step", scratch, [*alone, *lora]),
        "lora_study": partial(commands.lora_study, scratch, default),
        "sweep": partial(commands.sweep, scratch, alone),
        "grounding_dino": grounding_dino,
        "scaling": partial(commands.scaling, scratch, alone),
        "start": partial(commands.start, scratch),
    }


def rerun_with_only_avx2() -> NoReturn:
    """Run this command again, with a library that hides the CPU's later instructions from it and its children."""
    with tempfile.TemporaryDirectory() as scratch:
        library, source = Path(scratch, "avx2_only.so"), Path(__file__).with_name("avx2_only.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        again = [word for word in sys.orig_argv[1:] if word != "--avx2"]
        sys.exit(subprocess.run([sys.executable, *again], env={**os.environ, "LD_PRELOAD": str(library)}).returncode)


def machine(hardware: Hardware) -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else f"model name: {platform.processor()}\n"
    name = info.partition("model name")[2].partition(":")[2].partition("\n")[0].strip()
    return f"{name}, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}, {hardware.precision}"


def main() -> None:
    parser = argparse.ArgumentParser(
        allow_abbrev=False, description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--cars", type=Path, metavar="DIR", default=SHARED / "data" / "cars")
    parser.add_argument("--only", nargs="+", metavar="ROW")
    parser.add_argument("--precision", choices=("auto", "float32"), default="auto")
    parser.add_argument("--avx2", action="store_true", help="as on a CPU with only AVX2; needs Linux and a C compiler")
    parser.add_argument("--share", type=float, default=1, help="the share of its work that `run`'s baseline does")
    options = parser.parse_args()
    if options.avx2:
        rerun_with_only_avx2()
    hardware = choose_hardware(Compute(device="auto", precision=options.precision))
    if hardware.device == "cuda":
        gpu.measure(hardware, options.only, options.json)
        return
    limit = matrix_limit(hardware.dtype)
    rows, notes = {}, [f"The limit is {limit:,.0f} GFLOP/s, in one large matrix product in {hardware.precision}."]
    with tempfile.TemporaryDirectory() as scratch:
        known = works(Path(scratch), options.cars.resolve(), options.precision, options.share)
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
            notes += [f"The baseline of {name} is extrapolated."] if row.get("extrapolated") else []
            if options.json:  # so that a stopped benchmark keeps its rows
                write_json(options.json, rows, indent=2)
    shown = [key for key in COLUMNS if any(key in row for row in rows.values())]
    cells = [[name, *(f"{row[key]:,.2f}" if key in row else "" for key in shown)] for name, row in rows.items()]
    show_table(machine(hardware), ["", *(COLUMNS[key] for key in shown)], cells)
    say("\n".join(notes))


if __name__ == "__main__":
    main()
