"""How a run's ONNX export scores, in a new environment that has only onnxruntime, numpy and Pillow.

    python -m benchmarks.exported RUN_DIR... [--flags='--refine none']

Each run must be able to find its dataset from the working folder. Both sides are scored on the boxes that reach the
model's default threshold, since an export gives no others.
"""

import argparse
import json
import os
import shlex
import subprocess
import tempfile
import time
import venv
from dataclasses import replace
from pathlib import Path

import gipl
from benchmarks.commands import timed
from gipl.config.schema import Config
from gipl.data.records import Box
from gipl.data.task import Tasks
from gipl.evaluation.coco_scores import coco_scores
from gipl.store.result import read_result
from gipl.terminal import show_table

PREDICT = """
import json, sys, time
import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
start, found = time.monotonic(), []
for path in sys.argv[2:]:
    image = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    found.append([one.tolist() for one in session.run(["boxes", "labels", "scores"], {"image": image})])
print(json.dumps([found, (time.monotonic() - start) / len(found)]))
"""
HEADER = ["run", "MB", "export s", "gipl AP50", "AP", "s an image", "ONNX AP50", "AP", "s an image"]


def measure(run: Path, flags: list[str], python: Path, out: Path) -> list[str]:
    task = Tasks().load(Config.model_validate(read_result(run)["config"]))
    images, seconds = task.scored.images, timed("gipl", "export", run, "--out", out, *flags)[0]
    said = subprocess.check_output(
        [python, "-c", PREDICT, out / "model.onnx", *(image.path for image in images)],
        env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
    )
    outputs, each = json.loads(said)
    exported = tuple(
        replace(image, boxes=tuple(Box(tuple(box), label, score=score) for box, label, score in zip(*own, strict=True)))
        for image, own in zip(images, outputs, strict=True)
    )
    model = gipl.load(run, refine="none" if "none" in flags else "auto")
    model.label(images[:1])
    start, own = time.monotonic(), model.label(images)
    cells = [run.name, f"{(out / 'model.onnx').stat().st_size / 1e6:.0f}", f"{seconds:.0f}"]
    for found, spent in ((own, (time.monotonic() - start) / len(images)), (exported, each)):
        scores = coco_scores(images, found, task.classes, task.max_detections)
        cells += [f"{scores['AP50']:.1f}", f"{scores['AP']:.1f}", f"{spent:.2f}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN_DIR")
    parser.add_argument("--flags", type=shlex.split, default=[], help="for gipl export")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        venv.create(scratch, with_pip=True)
        python = Path(scratch, "bin", "python")
        subprocess.run([python, "-m", "pip", "install", "--quiet", "onnxruntime", "pillow"], check=True)
        rows = [measure(run, options.flags, python, Path(scratch, "export")) for run in options.runs]
    show_table("At the default threshold", HEADER, rows)


if __name__ == "__main__":
    main()
