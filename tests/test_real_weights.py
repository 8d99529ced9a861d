"""The published weights: our forward pass against transformers' own, and the main job on real and drawn images."""

from dataclasses import replace
from pathlib import Path

import PIL.Image
import pytest
import tiny
import torch
from layouts import as_coco, as_voc, as_yolo, boxes_by_name
from oracle import pycocotools_scores
from outcomes import results
from torchvision.ops import box_convert
from transformers import AutoProcessor, DetrForObjectDetection, OwlViTForObjectDetection
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from gipl.cli import main
from gipl.data.task import Tasks
from gipl.hub.int8 import MEASURED
from gipl.hub.weights import fetch
from gipl.inference.model_files import load_runner
from gipl.inference.views import Predictor, View
from gipl.planning.plan import plan_run

pytestmark = pytest.mark.weights


def ours_and_inputs(config, detector):
    settings = config(f"detector={detector}", "train.precision=float32", "train.device=cpu")
    plan, base = plan_run(settings, Tasks()), fetch(settings.detector.weights)
    model, image = load_runner(plan.setup.model, base, plan.setup.compute), plan.task.scored.images[0]
    text = {"text": [list(plan.setup.model.prompts)]} if plan.setup.model.prompts else {}
    inputs = AutoProcessor.from_pretrained(base.path)(images=PIL.Image.open(image.path), return_tensors="pt", **text)
    return model, Predictor(model).pixels(image, View()), inputs


@torch.no_grad()
def test_owlvit_computes_what_transformers_does(config):
    model, pixels, inputs = ours_and_inputs(config, "owlvit")
    stock = OwlViTForObjectDetection.from_pretrained(model.detector.base.path)
    mean, spread = (torch.tensor(values)[:, None, None] for values in (OPENAI_CLIP_MEAN, OPENAI_CLIP_STD))
    assert ((pixels / 255 - mean) / spread - inputs["pixel_values"]).abs().mean() < 0.005  # two bicubic resizers
    expected = stock(**{**inputs, "pixel_values": ((pixels / 255 - mean) / spread)[None]})
    found = model.propose([pixels])[0]
    torch.testing.assert_close(found.scores, expected.logits[0].sigmoid(), atol=1e-4, rtol=0)
    torch.testing.assert_close(found.boxes, box_convert(expected.pred_boxes[0], "cxcywh", "xyxy"), atol=1e-4, rtol=0)


@torch.no_grad()
def test_detr_computes_the_boxes_that_transformers_does(config):
    model, pixels, inputs = ours_and_inputs(config, "detr")
    assert abs(pixels.shape[2] - inputs["pixel_values"].shape[3]) <= 16
    mean, spread = (torch.tensor(values)[:, None, None] for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
    expected = DetrForObjectDetection.from_pretrained(model.detector.base.path)(((pixels / 255 - mean) / spread)[None])
    boxes = box_convert(expected.pred_boxes[0], "cxcywh", "xyxy")
    torch.testing.assert_close(model.propose([pixels])[0].boxes, boxes, atol=1e-4, rtol=0)
    assert (
        len(model.detector.family.run(model.detector, model.features([pixels])).states) == 6
    )  # a loss on each decoder layer


@pytest.mark.parametrize("name", ["owlvit", pytest.param("detr", marks=pytest.mark.slow)])
def test_loss_and_prediction_agree_so_it_can_overfit(data, name):
    quick = ["shots=1", "shot=image", "detector.image_size=256", "detector.flips=[]", "train.steps=80", "refine=none"]
    main(
        [
            "train",
            f"detector={name}",
            "dataset=coco",
            f"dataset.root={data}",
            "branch=finetune",
            "eval.split=support",
            *quick,
        ]
    )
    [path] = Path("outputs").glob("*/result.json")
    assert tiny.read(path)["metrics"]["AP50"] > 90


@pytest.mark.slow
def test_the_demo_beats_the_plain_fine_tune():
    main(["train"])
    [path] = Path("outputs").glob("*/result.json")
    result = tiny.read(path)
    assert all(result["metrics"]["AP50"] > result["baselines"][name]["AP50"] + 2 for name in ("zero_shot", "finetune"))


def test_a_real_dataset_in_three_formats_gives_one_support_set_and_one_zero_shot_score(
    shared, read, config, tmp_path_factory
):
    nwpu, found, features = read(shared / "nwpu"), [], tmp_path_factory.mktemp("features")
    few = replace(nwpu, splits={name: nwpu.splits[name] for name in ("train", "val")})
    for form, write in {"coco": as_coco, "yolo": as_yolo, "voc": as_voc}.items():
        assert boxes_by_name(read(write(few, Path(form)), form=form)) == boxes_by_name(few)
        settings = [f"dataset={form}", f"dataset.root={form}", f"output_dir={form}-runs"]
        task = Tasks().load(config(*settings, "shots=5"))
        Path(f"{form}-runs/stages").mkdir(parents=True, exist_ok=True)
        Path(f"{form}-runs/stages/features").symlink_to(features)  # they are keyed on the pixels, and take the time
        main(["train", *settings, "branch=zero_shot"])
        [result] = results(f"{form}-runs")
        support = {(i.path.name, box.xyxy, task.classes[box.label]) for i in task.support.images for box in i.boxes}
        found.append((support, pytest.approx(result["metrics"]["AP50"], abs=1e-9)))
    assert len(found[0][0]) == 50
    assert [(support, score.expected) for support, score in found[1:]] == [found[0]] * 2
    assert found[0][1].expected > 5


def test_pseudo_labels_and_the_second_stage_win_on_real_cars(shared):
    root = shared / "cars"
    main(
        ["train", "dataset=coco", f"dataset.root={root}", "shot=file", "shots=5", "eval.baselines=[zero_shot,finetune]"]
    )
    [path] = Path("outputs").glob("*/result.json")
    metrics, baselines = (tiny.read(path)[key] for key in ("metrics", "baselines"))
    assert set(tiny.read(path.parent / "model/model.json")["output"]["int8"]) == set(MEASURED)
    assert baselines["zero_shot"]["AP50"] >= 45
    assert baselines["unrefined"]["AP50"] >= max(65, baselines["zero_shot"]["AP50"], baselines["finetune"]["AP50"])
    assert metrics["AP50"] > baselines["unrefined"]["AP50"]
    assert metrics["AP"] > baselines["unrefined"]["AP"] + 5
    assert 1 / 1.5 < metrics["count_ratio"] < 1.5
    expected = pycocotools_scores(
        root / "annotations/test.json", path.parent / "predictions.json", metrics["max_detections"]
    )
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-9)
