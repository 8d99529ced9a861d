"""From random weights, each detector learns four images by heart, which needs its loss and predictions to agree."""

import pytest
import tiny
import tiny_models

from gipl.detectors.diffusiondet.detector import DiffusionDet
from gipl.detectors.diffusiondet.network import Size

pytestmark = pytest.mark.slow


# DETR takes far longer than this from random weights, so it overfits among the tests of real ones.
@pytest.mark.parametrize("detector", sorted(tiny_models.SAVERS.keys() - {"detr"}))
def test_it_can_overfit(train, tmp_path, monkeypatch, detector):
    tiny.write_split(root := tmp_path / "four", "train", 4)
    rates = ["backbone_lr", "class_lr", *([] if "imagenet" in detector else ["lr"])]
    recipe = [*(f"detector.{key}=1e-3" for key in rates), "detector.freeze=[]", "detector.clip=1", "train.steps=800"]
    if "diffusiondet" in detector:
        monkeypatch.setitem(tiny_models.SIZES, DiffusionDet, size := Size((1, 1, 1, 1), 8, 64, 3))
        monkeypatch.setattr(DiffusionDet, "size", size)
        recipe += ["detector.proposals=100", f"detector.weights={tiny_models.SAVERS[detector](tmp_path)}"]
    run = train("branch=finetune", "shots=all", "eval.split=support", *recipe, detector=detector, root=root)
    metrics = tiny.read(run / "result.json")["metrics"]
    print(f"\n{detector}: AP50 {metrics['AP50']:.1f}, AP {metrics['AP']:.1f}")
    assert metrics["AP50"] > 90
