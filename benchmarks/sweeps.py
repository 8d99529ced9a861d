"""What a sweep costs beside its training: memory from run to run, disk, a rerun, and the report of a large study.

    python benchmarks/sweeps.py OUTPUT_DIR [overrides of the dataset]

It runs the 24 runs of `+multirun=thresholds` into OUTPUT_DIR, which must be new, in one process. Then it runs the same
command again, and reports on a study of 1,000 runs made by copying those under other seeds.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from gipl.files import read_json, write_json

LARGE = 1000
GIPL = [sys.executable, "-m", "gipl"]


def seconds(*arguments: str | Path) -> float:
    start = time.monotonic()
    subprocess.run([*GIPL, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def memory_by_run(arguments: list[str]) -> list[float]:
    """Run the sweep, and note its resident megabytes as each run ends."""
    with subprocess.Popen([*GIPL, *arguments], stdout=subprocess.PIPE, text=True) as sweep:
        assert sweep.stdout is not None
        process = psutil.Process(sweep.pid)
        sizes = [process.memory_info().rss / 1e6 for line in sweep.stdout if line.startswith("Run folder:")]
    if sweep.returncode:
        sys.exit("The sweep failed.")
    return sizes


def enlarge(output: Path, large: Path) -> None:
    runs = sorted(path.parent for path in output.glob("*/result.json"))
    for number in range(LARGE):
        copy, run = divmod(number, len(runs))
        result, folder = read_json(runs[run] / "result.json"), large / f"{runs[run].name}_{copy}"
        identity, config = result["identity"], result["config"]
        # Six copies make a dataset, with 18 seeds to a cell.
        identity["dataset"] += f"-{copy // 6}"
        config["seed"] += 3 * (copy % 6)
        identity.update({key: f"{identity[key]}{copy}" for key in ("model", "baseline")})
        identity["before"] = {name: f"{model}{copy}" for name, model in identity["before"].items()}
        shutil.copytree(runs[run] / "previews", folder / "previews", copy_function=os.link)
        write_json(folder / "result.json", result)


def megabytes(folders: list[Path]) -> float:
    return sum(path.stat().st_size for folder in folders for path in folder.rglob("*")) / 1e6


def measure(output: Path, overrides: list[str]) -> None:
    sweep = ["train", "+multirun=thresholds", *overrides, f"output_dir={output}"]
    start = time.monotonic()
    sizes = memory_by_run(sweep)
    first, again = time.monotonic() - start, seconds(*sweep)
    print(f"{len(sizes)} runs: {first:.0f} s. Again, finished: {again:.1f} s, or {again / first:.3f} of that.")
    early, late = max(sizes[: len(sizes) // 3]), max(sizes[-len(sizes) // 3 :])
    print(f"Memory after each run, MB: {' '.join(f'{size:.0f}' for size in sizes)}")
    print(f"The most in the last third of the runs is {late / early:.3f} of the most in the first.")
    runs = [path.parent for path in output.glob("*/result.json")]
    print(f"Disk: {megabytes(runs):.0f} MB of runs, {megabytes([output / 'stages']):.0f} MB of stages.")

    small = seconds("report", output)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        enlarge(output, Path(scratch))
        large, size = seconds("report", scratch), (Path(scratch) / "report" / "report.html").stat().st_size / 1e6
    print(f"Report of {len(runs)} runs: {small:.1f} s. Of {LARGE:,}: {large:.1f} s, or {large / small:.1f} times that.")
    print(f"The page of {LARGE:,} runs has {size:.0f} MB.")


if __name__ == "__main__":
    if len(sys.argv) < 2 or Path(sys.argv[1]).exists():
        sys.exit(__doc__)
    measure(Path(sys.argv[1]), sys.argv[2:])
