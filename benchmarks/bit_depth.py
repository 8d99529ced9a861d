"""The default method on the same pictures in 8 bits, and as 10-bit colour in 16-bit TIFF files.

    python benchmarks/bit_depth.py DATA OUTPUT_DIR [DATASET ...]

DATA holds the benchmark's datasets. Each is run at 5 shots with three seeds, and the same command resumes.
"""

import statistics
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile

from gipl.cli import main
from gipl.config.compose import compose
from gipl.data.export import coco_file
from gipl.data.images import load_image
from gipl.data.task import Tasks
from gipl.files import read_json, write_json


def write_in_10_bits(overrides: list[str], root: Path) -> None:
    [(_, config)] = compose(overrides).runs
    dataset = Tasks().dataset(config, None)
    for name in ("train", "test"):
        split = dataset.splits[name]
        images = tuple(replace(image, name=f"{image.path.stem}.tif") for image in split.images)
        (root / name).mkdir(parents=True, exist_ok=True)
        for image in images:
            pixels = (np.asarray(load_image(image)) * (1023 / 255)).round().astype(np.uint16)
            tifffile.imwrite(root / name / image.name, pixels, photometric="rgb")
        write_json(root / f"{name}.json", coco_file(images, dataset.classes, split.category_ids))


def scores(overrides: list[str], output: Path) -> list[float]:
    main(["train", "-m", *overrides, "seed=0,1,2", f"output_dir={output}"])
    return [read_json(path)["metrics"]["AP50"] for path in sorted(output.glob("*/result.json"))]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    data, output, lines = Path(sys.argv[1]), Path(sys.argv[2]), []
    for name in sys.argv[3:] or ["cars", "nwpu", "aquarium", "bccd"]:
        preset, deep = [f"dataset={name}", f"data_dir={data}", "refine=none"], output / "data" / name
        if not (deep / "test.json").is_file():
            write_in_10_bits(preset, deep)
        for bits, more in ((8, []), (10, [f"dataset.root={deep}", "dataset.format=coco"])):
            found = scores([*preset, *more], output / f"{name}-{bits}")
            by_seed = ", ".join(f"{score:.1f}" for score in found)
            lines.append(f"{name} in {bits} bits: AP50 {statistics.fmean(found):.1f} ({by_seed})")
    print("\n".join(lines))
