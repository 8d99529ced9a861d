"""What runs leave behind, in a form that can be compared."""

import csv
from pathlib import Path

import tiny

OUTCOME = ("model/changes.safetensors", "predictions.json")


def outcome(run, names=OUTCOME):
    return [(run / name).read_bytes() for name in names]


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def results(output="outputs"):
    return [tiny.read(path) for path in sorted(Path(output).glob("*/result.json"))]


def everything(output):
    """For each finished run, its scores and the bytes of each file that holds no time or path."""
    found = {}
    for path in Path(output).glob("*/result.json"):
        run, result = path.parent, tiny.read(path)
        names = [*OUTCOME, "curves.csv", *(f"labels/round_{entry['round']}.json" for entry in result["rounds"])]
        found[run.name] = [result["metrics"], result["baselines"], result["rounds"], outcome(run, names)]
    assert found
    return found


def leftovers(output):
    return [*Path(output).rglob(".draft-*"), *Path(output).rglob("*.checkpoint")]


def trained(output, name):
    """The keys of the stages of this name that were computed, once for each time."""
    return [s["key"] for result in results(output) for s in result["stages"] if s["name"] == name and not s["reused"]]
