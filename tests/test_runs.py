import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
from oracle import pycocotools_scores
from outcomes import OUTCOME, outcome, results

from gipl.cli import main
from gipl.config.paths import HOME


def test_a_run_leaves_the_files_of_the_contract(train, data):
    run = train("eval.baselines=[zero_shot,finetune]", "threshold=paper", "branch.rounds=1")
    result = tiny.read(run / "result.json")
    assert result["format_version"] == 1
    assert result["config"]["threshold"].items() >= {"name": "paper", "score": 0.6, "nms": 0.5}.items()
    assert list(result["metrics"]["per_class"]) == tiny.CLASSES
    assert list(result["baselines"]) == ["zero_shot", "finetune"]
    assert [(stage["name"], stage["reused"], stage["steps"]) for stage in result["stages"]] == [
        ("finetune", False, 3),
        ("rounds", False, 3),
    ]
    assert result["seconds"] > 0 < result["peak_memory_mb"]
    assert result["precision"] in ("float32", "bfloat16")
    assert result["versions"]["torch"]

    assert tiny.read(run / "status.json") == {"state": "finished"}
    assert "Training round 1" in (run / "run.log").read_text()
    curves = list(csv.DictReader((run / "curves.csv").read_text().splitlines()))
    assert [(row["step"], row["stage"], row["round"]) for row in curves[2:4]] == [
        ("3", "finetune", ""),
        ("4", "rounds", "1"),
    ]
    suffixes = {".json", ".jpg", ".png", ".webp", ".csv", ".log", ".safetensors"}
    assert {path.suffix for path in run.rglob("*.*")} == suffixes
    predictions, truth = tiny.read(run / "predictions.json"), tiny.read(data / "annotations/test.json")
    assert {p["image_id"] for p in predictions} == {image["id"] for image in truth["images"]}
    assert {p["category_id"] for p in predictions} == {0, 40}


def test_pycocotools_on_the_files_gives_the_recorded_scores(train, data):
    run = train("branch=finetune", "shot=image", "train.steps=60", "detector.lr=3e-3")
    metrics = tiny.read(run / "result.json")["metrics"]
    expected = pycocotools_scores(data / "annotations/test.json", run / "predictions.json", metrics["max_detections"])
    assert 1 < expected["AP"] < expected["AP50"]
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def test_the_same_seed_gives_the_same_run_and_another_seed_does_not(train, detector):
    first, second, other = (train(f"seed={seed}", "lora.rank=2", detector=detector) for seed in (1, 1, 2))
    names = (*OUTCOME, "support.json", "labels/round_1.json")
    assert first.name == second.name
    assert outcome(first, names) == outcome(second, names)
    assert all(a != b for a, b in zip(outcome(first, names), outcome(other, names), strict=True))


@pytest.mark.parametrize("overrides", [[], ["threshold.score=0.001", "lora.rank=2"]], ids=["auto", "paper and lora"])
def test_boxes_outside_the_support_set_change_no_weight_and_no_prediction(train, data, detector, overrides):
    file = tiny.read(data / "annotations/train.json")
    tiny.write(
        data / "annotations/2_shot.json",
        {**file, "images": file["images"][:4], "annotations": file["annotations"][:16:4]},
    )
    settings = ("shot=file", "eval.max_detections=50", *overrides)
    before = train(*settings, detector=detector)

    def disturb(file):
        file["annotations"].pop()
        for annotation in file["annotations"]:
            annotation.update(
                bbox=[value / 2 for value in annotation["bbox"]], category_id=40 - annotation["category_id"]
            )

    for split in ("train", "test"):
        tiny.edit(data / f"annotations/{split}.json", disturb)
    after = train(*settings, detector=detector)
    assert before.name != after.name
    names = (*OUTCOME, "model/model.json", "labels/round_1.json")
    assert outcome(before, names) == outcome(after, names)


def test_the_boxes_that_a_draw_leaves_out_change_nothing(train, data):
    before = train()
    support = tiny.read(before / "support.json")
    ids = {image["id"]: image["original_id"] for image in support["images"]}
    drawn = [(ids[a["image_id"]], a["bbox"]) for a in support["annotations"]]

    def disturb(file):  # heights only, so that the boxes keep their order and the draw its picks
        for annotation in file["annotations"]:
            annotation["bbox"][3] -= 0 if (annotation["image_id"], annotation["bbox"]) in drawn else 9

    tiny.edit(data / "annotations/train.json", disturb)
    assert outcome(before, (*OUTCOME, "support.json")) == outcome(train(), (*OUTCOME, "support.json"))


def test_runs_share_the_fine_tune_and_get_what_they_would_alone(train, tiny_run, detector):
    main(
        [
            "train",
            "-m",
            *tiny_run("branch=finetune,pseudo", "threshold.score=0.4,0.6", "lora.rank=0,2", detector=detector),
        ]
    )
    stages = [stage for result in results() for stage in result["stages"] if stage["name"] == "finetune"]
    assert sorted(stage["reused"] for stage in stages) == [False] + [True] * 5
    assert len({stage["key"] for stage in stages}) == 1
    alone = train("threshold.score=0.6", "lora.rank=2", detector=detector)
    assert outcome(alone) == outcome(Path("outputs") / alone.name)


def test_a_stage_is_keyed_on_content_and_not_on_paths_or_ids(plan, data, tmp_path):
    before = plan("shots=all")
    copy = shutil.copytree(data, tmp_path / "elsewhere/shapes")
    assert plan("shots=all", root=copy).folder == before.folder

    path = copy / "annotations/train.json"
    path.write_text(path.read_text().replace('"train-', '"other-'))
    renamed = plan("shots=all", root=copy)
    assert renamed.final.key == before.final.key
    assert renamed.folder != before.folder

    with (copy / "train/train_3.png").open("ab") as image:
        image.write(b"\0")
    tiny.edit(data / "annotations/train.json", lambda file: file["annotations"].pop())
    assert len({before.final.key, plan("shots=all", root=copy).final.key, plan("shots=all").final.key}) == 3


def test_without_test_labels_there_are_predictions_but_no_score(train, data, capsys):
    tiny.edit(data / "annotations/test.json", lambda file: file.update(annotations=None, categories=[]))
    run = train("branch=finetune")
    assert {entry["category_id"] for entry in tiny.read(run / "predictions.json")} == {0, 40}
    assert tiny.read(run / "result.json")["metrics"] is None
    assert len({entry["image_id"] for entry in tiny.read(run / "predictions.json")}) == 3
    assert "there is no score" in capsys.readouterr().out


def test_a_dataset_of_one_split_trains_and_has_no_score(train, data):
    (data / "annotations/test.json").unlink()
    result = tiny.read(train("branch=finetune", "shots=all") / "result.json")
    assert (result["metrics"], result["data"]["scored_images"]) == (None, 8)


def test_a_non_finite_loss_stops_with_its_terms_and_leaves_no_result(tiny_run, refusal, detector):
    said = refusal("train", *tiny_run("branch=finetune", "detector.lr=1e30", detector=detector))
    assert all(words in said for words in ("not finite at step", "giou", "detector.lr"))
    [status] = Path("outputs").glob("*/status.json")
    assert tiny.read(status) == {"state": "failed", "error": said.removeprefix("Error: ")}
    assert results() == list(Path("outputs/stages").glob("*-*")) == []


def test_a_model_that_diverges_in_its_last_step_is_not_scored(tiny_run, refusal):
    assert "diverged" in refusal("train", *tiny_run("branch=finetune", "detector.lr=1e30", "train.steps=1"))
    assert results() == []


def test_an_output_folder_that_cannot_be_made_gets_a_message(tiny_run, refusal):
    Path("taken").touch()
    assert "taken" in refusal("train", *tiny_run("output_dir=taken"))


def test_class_names_stay_text(train, data, capsys):
    name = "[bold]../é :smile: $x$ \x1b[2J"
    for split in ("train", "test"):
        tiny.edit(data / f"annotations/{split}.json", lambda file: file["categories"][0].update(name=name))
    run = train("branch=finetune", detector="detr")
    assert name.replace("\x1b", r"\x1b") in capsys.readouterr().out
    assert name in tiny.read(run / "result.json")["metrics"]["per_class"]


def command(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-X", "importtime", HOME / "train.py", *arguments],
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
    )


def split_stderr(process):
    """The modules that it imported, and whatever else it wrote."""
    lines = process.stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time:")}
    return imported, [line for line in lines if not line.startswith("import time:")]


def test_a_run_prints_plain_lines_and_a_finished_one_needs_no_torch(tiny_run):
    first = command(*tiny_run("lora.rank=2"), SLURM_NTASKS="4", SLURM_JOB_NAME="job")
    imported, noise = split_stderr(first)
    assert (first.returncode, noise) == (0, [])
    assert "torch" in imported
    assert "\x1b" not in first.stdout
    assert all(words in first.stdout for words in ("AP50", "Run folder: outputs/shapes_owlvit_pseudo", "gipl predict"))
    assert sorted(path.name for path in Path().iterdir()) == ["outputs", "shapes"]

    before = results()
    again = command(*tiny_run("lora.rank=2"))
    assert "Finished already" in again.stdout
    assert "torch" not in split_stderr(again)[0]
    assert results() == before


@pytest.mark.parametrize(("argument", "said"), [("--help", "dataset: aquarium, art"), ("dry_run=true", "1 round of")])
def test_help_and_a_dry_run_need_no_torch(argument, said):
    process = command(argument)
    assert said in process.stdout
    assert "torch" not in split_stderr(process)[0]


def test_an_output_that_is_not_unicode_still_gets_its_lines(data):
    process = command(
        "dataset=coco", f"dataset.root={data.rename('données')}", "dry_run=true", PYTHONIOENCODING="ascii"
    )
    assert (process.returncode, split_stderr(process)[1]) == (0, [])
    assert "donn\\xe9es_owlvit" in process.stdout


def test_weights_that_cannot_be_downloaded_get_one_message(tmp_path):
    process = command(HF_HOME=str(tmp_path), HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1")
    [message] = split_stderr(process)[1]
    assert process.returncode == 1
    assert "google/owlvit-base-patch32 could not be downloaded" in message


def test_the_demo_needs_no_dataset_and_says_what_to_do_next(tiny_weights, capsys):
    small = [f"detector.weights={tiny_weights('owlvit')}", "detector.image_size=64", "dataset.tile=null"]
    main(["train", *small, "train.steps=2", "refine=none"])
    [path], said = Path("outputs").glob("*/result.json"), capsys.readouterr().out
    assert all(words in said for words in ("synthetic", "before: zero-shot", str(path.parent), "gipl predict"))
