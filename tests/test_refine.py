"""The second stage in whole runs, with tiny random models."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
import tiny_models
from outcomes import outcome, results

import gipl
from gipl.cli import main
from gipl.config.compose import compose
from gipl.refine.encoder import Encoder
from gipl.stopping import Stopped

REFINED = ("refine=auto", "refine.min_proposals=8", "refine.map_patches=16", "refine.crop_size=28")
QUICK = (*REFINED, "refine.segmenter_tiles=1", "branch=finetune")
LEARNS = ("train.steps=40", "detector.lr=0.003", "shot=image")
FILES = ("model/changes.safetensors", "model/refiner.safetensors", "predictions.json")


def test_it_leaves_the_detector_as_it_is_and_is_reported_before_and_after(tiny_run, capsys):
    main(["train", "-m", *tiny_run(*REFINED, "refine=none,auto", "eval.baselines=finetune", *LEARNS)])
    alone, refined = sorted(results(), key=lambda result: bool(result["refine"]))
    assert [stage["reused"] for stage in refined["stages"]] == [True] * 3
    assert refined["identity"]["before"]["unrefined"] == alone["identity"]["model"] != refined["identity"]["model"]
    assert refined["baselines"]["unrefined"]["AP"] == alone["metrics"]["AP"] != refined["metrics"]["AP"]
    assert "before: without the second stage" in capsys.readouterr().out

    main(["report", "outputs"])
    with Path("outputs/report/methods.csv").open(newline="") as file:
        rows = {row["method"]: float(row["2-shot mean"]) for row in csv.DictReader(file)}
    assert rows == {
        "plain fine-tune": alone["baselines"]["finetune"]["AP50"],
        "pseudo-labels": alone["metrics"]["AP50"],
        "pseudo-labels, with second stage": refined["metrics"]["AP50"],
    }
    assert "without the second stage" in Path("outputs/report/report.html").read_text()


@pytest.mark.parametrize(
    ("detector", "more"),
    [
        ("owlvit", ("dataset.tile=80", "branch=pseudo", "dataset.unlabelled=rest", "dataset.max_unlabelled=1")),
        ("owlvit", ("shots=all", "refine.max_images=3", "refine.segmenter=null")),
        ("owlvit", ("lora.rank=2", "shots=1")),
        ("diffusiondet", ()),
        ("glip", ()),
        ("detr", ()),
    ],
)
def test_a_copied_run_predicts_what_the_run_did(train, data, detector, more):
    run = train(*QUICK, *more, detector=detector)
    copy, scored = shutil.copytree(run, "copy"), tiny.read(run / "predictions.json")
    shutil.rmtree(run.parent)
    image = tiny.read(data / "annotations/test.json")["images"][0]
    found = gipl.load(copy).predict(data / "test" / image["file_name"], min_score=0)
    wanted = [box for box in scored if box["image_id"] == image["id"]][:10]
    assert found.confidence[:10].tolist() == pytest.approx([box["score"] for box in wanted], rel=1e-5)
    assert found.xyxy[:10, :2] == pytest.approx(np.array([box["bbox"][:2] for box in wanted]), abs=0.02)
    assert found.xyxy.min() >= 0
    assert (found.xyxy.max(axis=0) <= [image["width"], image["height"]] * 2).all()
    assert {path.suffix for path in (Path(copy) / "model").iterdir()} == {".json", ".safetensors"}


@pytest.mark.parametrize("refine", [QUICK, ("branch=finetune",), ("branch=zero_shot",)])
def test_the_test_images_and_labels_have_no_part_in_the_model_or_its_threshold(train, data, refine):
    first = train(*refine)
    tiny.write_split(data, "other", 2, folder="test")
    (data / "annotations/other.json").replace(data / "annotations/test.json")
    second = train(*refine)
    names = [path.relative_to(first) for path in (first / "model").iterdir()]
    assert outcome(first, names) == outcome(second, names)
    assert outcome(first, ["predictions.json"]) != outcome(second, ["predictions.json"])


def test_a_stopped_fit_resumes_from_the_cache_and_a_damaged_one_is_made_again(tiny_run, train, monkeypatch, refusal):
    undisturbed, calls, compute = train(*QUICK), [], Encoder._map

    def _map(self, pixels):
        calls.append(1)
        if len(calls) == 3:
            raise Stopped(2)
        return compute(self, pixels)

    monkeypatch.setattr(Encoder, "_map", _map)
    with pytest.raises(SystemExit):
        main(["train", *tiny_run(*QUICK)])
    run = gipl.train(*tiny_run(*QUICK)).folder
    assert len(calls) == 4 + 1 + 3  # the support images, the one that was stopped, and the test images
    assert outcome(run, FILES) == outcome(undisturbed, FILES)

    with (run / FILES[1]).open("r+b") as file:  # the stage's file is a link to the same bytes
        file.seek(-100, 2)
        file.write(bytes(range(100)))
    assert "refiner.safetensors is damaged" in refusal("predict", run, "shapes/test", "--out", "found")
    main(["train", *tiny_run(*QUICK)])
    assert outcome(run, FILES) == outcome(undisturbed, FILES)


def test_moved_weights_are_asked_for_and_other_weights_refused(train, tiny_weights, refusal, data, tmp_path):
    run = train(*QUICK, f"refine.encoder={shutil.copytree(tiny_weights('encoder'), tmp_path / 'encoder')}")
    moved, segmenter = (tmp_path / "encoder").rename("moved"), tiny_weights("segmenter")
    predict = ["predict", run, data / "test", "--out", "found"]
    assert "Pass the second stage's paths with --refine-weights" in refusal(*predict)
    assert "one path for each" in refusal(*predict, "--refine-weights", moved)
    other = tiny_models.pinned(moved, tmp_path / "other")
    assert "was fitted with other weights" in refusal(*predict, "--refine-weights", other, segmenter)
    main([*map(str, predict), "--refine-weights", "./moved", str(segmenter)])
    assert len(tiny.read("found/predictions.json")["images"]) == 3


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["refine.encoder=./absent"], "not a folder or a file"),
        (["refine.encoder={segmenter}"], "Give refine.encoder a DINOv2 model"),
        (["refine.segmenter={encoder}"], "Give refine.segmenter a SAM 2 model"),
        (["refine.kernel_parts=[0,0,0,0]"], "At least one of the four"),
        (["refine=none", "refine.ridge=2"], "refine=none has none"),
        (["branch=zero_shot"], "would have no effect"),
    ],
)
def test_a_wrong_setting_gets_one_message_before_any_training(tiny_run, tiny_weights, refusal, overrides, said):
    weights = {part: tiny_weights(part) for part in ("encoder", "segmenter")}
    assert said in refusal("train", *tiny_run("refine=auto", *(word.format_map(weights) for word in overrides)))
    assert not list(Path().glob("outputs/stages/*-*"))


def test_without_a_network_the_message_names_refine_none(tiny_run, refusal, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    assert "refine=none needs neither" in refusal("train", *tiny_run(*QUICK, "refine.encoder=some/model"))


@pytest.mark.parametrize("preset", ["gipl_table1", "gipl_table2", "gipl_table3", "gipl_figure3", "lora_table"])
def test_the_papers_presets_have_no_second_stage_and_choose_no_tiles(preset):
    runs = compose([f"+multirun={preset}", "seed=0", "shots=1"]).runs
    assert {(config.refine.name, config.dataset.tile == "auto") for _, config in runs} == {("none", False)}
