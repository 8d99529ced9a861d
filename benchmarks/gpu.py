"""gipl against stock transformers under autocast, on a GPU. It uses random weights, and needs no network or dataset.

    python -m benchmarks.gpu [--json FILE] [--only ROW ...]

Both sides get the same pictures in batches of the same size. GLIP, DiffusionDet and the second stage have no stock
counterpart, and are timed alone. On a CPU, --allow-cpu tries the script itself.
"""

import argparse
import gc
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import PIL.Image
import torch

import gipl
from benchmarks import stock
from benchmarks.random_weights import random_weights
from benchmarks.workbench import noise, planned, runner_of, trainer_of
from gipl.data.records import Image
from gipl.files import write_json
from gipl.hub.specs import Compute
from gipl.inference.detect import detect
from gipl.inference.runner import GPU_BATCH
from gipl.nn.gpu_faults import cuda_fault
from gipl.nn.hardware import Hardware, choose_hardware
from gipl.planning.plan import Plan
from gipl.terminal import say, show_table

TARGET = 2
TURNS = 3  # after one that warms up
DETECTORS = ("owlvit", "owlv2", "detr", "grounding_dino", "glip_large", "diffusiondet")
STOCK: dict[str, Any] = {"owlvit": stock.StockOwl, "detr": stock.StockDetr, "grounding_dino": stock.StockGroundingDino}

Work = Callable[[Sequence[PIL.Image.Image]], object]
Row = dict[str, Any]


def timed(work: Work, count: int) -> tuple[float, float]:
    """The median seconds for `count` pictures that no cache has seen, and the peak GPU memory in GB."""
    on_gpu, times = torch.cuda.is_available(), []
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    for _ in range(1 + TURNS):
        pictures, start = [noise() for _ in range(count)], time.monotonic()
        work(pictures)
        if on_gpu:
            torch.cuda.synchronize()
        times.append(time.monotonic() - start)
    return statistics.median(times[1:]), torch.cuda.max_memory_allocated() / 1e9 if on_gpu else 0


def compared(hardware: Hardware, count: int, ours: Callable[[], Work], theirs: Callable[[], Work] | None) -> Row:
    """Each side is built, timed and freed in its turn."""
    row: Row = {"images": count}
    try:
        with hardware.in_use():
            row["seconds"], row["peak_gb"] = timed(ours(), count)
        gc.collect()
        if theirs:
            # As a decorator, autocast ends with each call, and so keeps no copy of weights that have since changed.
            autocast = torch.autocast(hardware.device, hardware.dtype, enabled=hardware.precision != "float32")
            row["baseline_seconds"], row["baseline_peak_gb"] = timed(autocast(theirs()), count)
            row["ratio"] = row["baseline_seconds"] / row["seconds"]
    except (gipl.UserError, torch.OutOfMemoryError) as error:
        if "out of memory" not in str(error):
            raise
        row["note"] = "the baseline is out of memory" if "seconds" in row else "out of memory"
    gc.collect()
    return row


def predictor_of(plan: Plan) -> Work:
    runner = runner_of(plan)

    def predict(pictures: Sequence[PIL.Image.Image]) -> object:
        images = tuple(Image(at, "", Path(), *picture.size) for at, picture in enumerate(pictures))
        return detect(runner, images, plan.nms, 300, load=lambda image: pictures[int(image.id)])

    return predict


def rows_of(scratch: Path, hardware: Hardware) -> dict[str, Callable[[], Row]]:
    weights = cache(partial(random_weights, scratch=scratch))

    def plan_for(detector: str, *more: str) -> Plan:
        return planned(
            scratch, f"detector={detector}", f"detector.weights={weights(detector)}", "branch=finetune", *more
        )

    def predict(detector: str) -> Row:
        plan, kind = plan_for(detector), STOCK.get(detector)
        return compared(hardware, GPU_BATCH, partial(predictor_of, plan), kind and (lambda: kind(plan).predict))

    def step(detector: str, *lora: str) -> Row:
        plan, kind = plan_for(detector, *lora), STOCK.get(detector)
        theirs = partial(stock.owl_trainer, plan) if kind is stock.StockOwl else kind and (lambda: kind(plan).step)
        return compared(hardware, plan.config.detector.batch_size, partial(trainer_of, plan), theirs)

    def refined() -> Row:
        models = {"detector.weights": "owlvit", "refine.encoder": "dinov2", "refine.segmenter": "sam2"}
        overrides = [f"{key}={weights(name)}" for key, name in models.items()]
        run = gipl.train(*overrides, "shots=1", "train.steps=5", "eval.baselines=[]", f"output_dir={scratch / 'run'}")
        return compared(hardware, GPU_BATCH, lambda: gipl.load(run.folder).predict, None)

    rows: dict[str, Callable[[], Row]] = {}
    for detector in DETECTORS:
        rows |= {f"{detector}_predict": partial(predict, detector), f"{detector}_step": partial(step, detector)}
    return rows | {
        "lora_step": partial(step, "owlvit", "lora=direct", "lora.rank=8", "detector.lora_blocks=all"),
        "refined_predict": refined,
    }


def measure(hardware: Hardware, only: Sequence[str] | None, file: Path | None) -> None:
    rows, machine = {}, f"{hardware.name}, {hardware.precision}, torch {torch.__version__}"
    with tempfile.TemporaryDirectory() as scratch:
        known = rows_of(Path(scratch), hardware)
        if unknown := set(only or ()) - known.keys():
            sys.exit(f"There is no row {', '.join(unknown)}. Choose from {', '.join(known)}.")
        for name in only or known:
            say(f"Measuring {name}.", "dim")
            rows[name] = known[name]() | {"machine": machine}
    columns = {"baseline_seconds": "stock s", "seconds": "gipl s", "ratio": "ratio", "peak_gb": "gipl GB"}
    cells = [
        [name, str(row["images"]), *(f"{row[key]:.3f}" if key in row else "" for key in columns), _verdict(row)]
        for name, row in rows.items()
    ]
    show_table(machine, ["", "images", *columns.values(), ""], cells)
    if file:
        write_json(file, rows, indent=2)


def _verdict(row: Row) -> str:
    return row.get("note") or (f"under the target of {TARGET}" if row.get("ratio", TARGET) < TARGET else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--only", nargs="+", metavar="ROW")
    parser.add_argument("--allow-cpu", action="store_true")
    options = parser.parse_args()
    if not options.allow_cpu and (fault := cuda_fault()):
        sys.exit(f"This benchmark needs a GPU. {fault}")
    measure(choose_hardware(Compute(device="auto", precision="auto")), options.only, options.json)


if __name__ == "__main__":
    main()
