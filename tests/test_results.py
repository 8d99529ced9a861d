"""Tiny runs give what they gave when `RESULTS_VERSION` got its value.

If a change is meant to alter results, raise `RESULTS_VERSION` in `gipl/hub/specs.py`, so that users' finished runs are
not taken for the new code's. The next run of this test then records the new values, and you commit them.
"""

import csv
from pathlib import Path

import pytest
import tiny
import tiny_models

from gipl.hub.specs import RESULTS_VERSION

RECORDED = Path(__file__).parent / "samples" / f"results-version{RESULTS_VERSION}"
LORA_RECIPE = ("detector.lora_blocks=all", "detector.lora_lr=3e-4")  # as it was when the values were recorded
RUNS = {
    "default": ("owlvit", "branch.rounds=2"),
    "algorithm_1": ("owlvit", "threshold.score=0.3", "branch.rounds=1", "lora.rank=2", "augment=ets", *LORA_RECIPE),
    "generative": ("owlvit", "branch=generative", "generator.min_images=4", "dataset.tile=80"),
    "refined": ("owlvit", "branch=finetune", "refine=auto", "refine.map_patches=16", "refine.tighten_from=0.001"),
    **{name: (name, "branch=finetune") for name in ("detr", "grounding_dino", "glip", "diffusiondet")},
}


def measured(run):
    """Sums and means, which another CPU's rounding moves only a little."""
    result, curve = tiny.read(run / "result.json"), list(csv.DictReader((run / "curves.csv").read_text().splitlines()))
    best = sorted(tiny.read(run / "predictions.json"), key=lambda box: -box["score"])[:5]
    return {
        **{f"{name} at step {row['step']}": float(row[name]) for row in curve for name in ("loss", "class_lr")},
        **{
            f"{name} in round {one['round']}": one[name]
            for one in result["rounds"]
            for name in ("pseudo_boxes", "ignored_regions")
        },
        "best scores": sum(box["score"] for box in best),
        "best boxes": sum(sum(box["bbox"]) for box in best),
        "min_score": result["min_score"],
    }


@pytest.mark.parametrize("name", RUNS)
def test_the_results_are_those_of_this_results_version(train, tiny_weights, tmp_path, name):
    detector, *overrides = RUNS[name]
    weights = tiny_models.pinned(tiny_weights(detector), tmp_path / "pinned", gain=0.5)
    for part in ("encoder", "segmenter") if name == "refined" else ():
        overrides.append(f"refine.{part}={tiny_models.pinned(tiny_weights(part), tmp_path / part, gain=0.5)}")
    found = measured(train(f"detector.weights={weights}", "train.precision=float32", *overrides, detector=detector))
    if not (path := RECORDED / f"{name}.json").exists():
        tiny.write(path, found)
        pytest.fail(f"Recorded {path} for a new results version. Commit it, and delete the earlier version's folder.")
    recorded = tiny.read(path)
    assert found.pop("min_score") == pytest.approx(recorded.pop("min_score"), rel=0.011), __doc__  # it has three digits
    assert found == pytest.approx(recorded, rel=3e-3), __doc__
