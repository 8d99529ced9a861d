"""What users stored with a released gipl opens in this one. Keep these tests, and add a study for each new format.

`samples/format1.tar.xz` was written by commit 0f9df95, with tiny random weights in float32. It holds the dataset, the
weights, a study of three runs, what `gipl predict` found with each, and four images from the tests' stand-in for Qwen.
The full-size pictures, the feature cache and the libraries' warnings in the logs were removed to keep it small.
`samples/format2.tar.xz` adds the model of a run on the same data with a second stage, its tiny weights, and its boxes.
`samples/format3.tar.xz` adds another such model, in int8, and its boxes.
"""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
from outcomes import results

from gipl.cli import main

COMMAND = [
    *("train", "dataset=coco", "dataset.root=shapes", "shots=2", "detector.weights=weights"),
    *("detector.image_size=64", "train.precision=float32", "train.device=cpu"),
    *("refine=none", "dataset.tile=null"),  # the changelog's upgrade step
]
TRAINING = ["train.steps=60", "detector.lr=0.003", "shot=image"]
RUNS = {
    "pseudo": TRAINING,
    "finetune_lora2": [
        *TRAINING,
        "branch=finetune",
        "lora.rank=2",
        "detector.lora_blocks=all",
        "detector.lora_lr=3e-4",
    ],
    "zero_shot": ["branch=zero_shot"],
}


@pytest.fixture(autouse=True)
def _format_1():
    shutil.unpack_archive(Path(__file__).parent / "samples/format1.tar.xz", filter="data")


def boxes(file):
    """A row for each: the image, the class, the box in pixels, and the score in thousandths."""
    images = {image["id"]: int(image["file_name"][-5]) for image in file["images"]}
    classes = {category["id"]: tiny.CLASSES.index(category["name"]) for category in file["categories"]}
    return np.array(
        [
            (images[box["image_id"]], classes[box["category_id"]], *box["bbox"], 1000 * box["score"])
            for box in file["annotations"]
        ]
    )


@pytest.mark.parametrize("name", RUNS)
def test_a_format_1_run_predicts_its_recorded_boxes(name):
    [run] = Path("outputs").glob(f"*_{name}_*")
    out = Path("predicted", run.name)
    recorded = boxes(tiny.read(out / "predictions.json"))
    main(["predict", str(run), "shapes/test", "--out", str(out), "--weights", "weights"])  # over its old output
    found = boxes(tiny.read(out / "predictions.json"))
    assert len(found) == len(recorded) > 20
    assert np.abs(recorded[:, None] - found).max(axis=2).min(axis=1).max() < 0.03  # CPUs round differently


def test_a_format_1_model_has_no_checksums_but_a_zeroed_block_is_found(refusal, monkeypatch):
    monkeypatch.setattr("gipl.hub.card.ZEROED_BLOCK", 1024)  # the whole model is smaller than the real block
    [run] = Path("outputs").glob("*_pseudo_*")
    content = (run / "model/changes.safetensors").read_bytes()
    (run / "model/changes.safetensors").write_bytes(content[:-6000] + bytes(6000))
    assert "is damaged" in refusal("predict", run, "shapes/test", "--out", "found", "--weights", "weights")


def test_a_format_1_study_is_finished_and_reported(capsys):
    before = results()
    for overrides in RUNS.values():
        main([*COMMAND, *overrides])
    assert capsys.readouterr().out.count("Finished already") == 3
    assert results() == before

    main(["report", "outputs"])
    with Path("outputs/report/runs.csv").open(newline="") as file:
        reported = sorted(float(row["AP50"]) for row in csv.DictReader(file))
    assert reported == sorted(result["metrics"]["AP50"] for result in before)
    assert len(set(reported)) == 3
    assert Path("outputs/report/report.html").read_text().count("data:image/webp") == 8
    main(["status", "outputs"])
    assert "3 runs: 3 finished" in capsys.readouterr().out


def test_a_format_1_study_can_be_added_to():
    before = results()
    main([*COMMAND, *TRAINING, "branch=finetune"])  # the stage that the LoRA run started from
    [new] = [result for result in results() if result not in before]
    [lora] = [result for result in before if result["config"]["lora"]["rank"]]
    assert (len(results()), new["identity"]["model"]) == (4, lora["identity"]["before"]["start"])


def test_a_format_2_model_predicts_its_recorded_boxes_with_its_second_stage():
    shutil.unpack_archive(Path(__file__).parent / "samples/format2.tar.xz", filter="data")
    weights = ["--weights", "weights", "--refine-weights", "./encoder", "./segmenter"]
    main(["predict", "refined", "shapes/test", "--out", "found", *weights])
    recorded, found = (boxes(tiny.read(path)) for path in ("refined.json", "found/predictions.json"))
    assert len(found) == len(recorded) > 5
    assert np.abs(recorded[:, None] - found).max(axis=2).min(axis=1).max() < 1  # a mask's edge may move by a pixel


def test_a_format_3_model_predicts_its_recorded_boxes_in_int8(capsys):
    for number in (2, 3):
        shutil.unpack_archive(Path(__file__).parent / f"samples/format{number}.tar.xz", filter="data")
    weights = ["--weights", "weights", "--refine-weights", "./encoder", "./segmenter"]
    main(["predict", "quantised", "shapes/test", "--out", "found", *weights])
    assert "in int8" in capsys.readouterr().out
    recorded, found = (boxes(tiny.read(path)) for path in ("quantised.json", "found/predictions.json"))
    recorded, found = (one[one[:, -1] > 500] / [0.1, 0.1, 1, 1, 1, 1, 40] for one in (recorded, found))
    assert len(found) == len(recorded) > 10
    assert np.abs(recorded[:, None] - found).max(axis=2).min(axis=1).max() < 1  # not every CPU has bfloat16


def test_format_1_images_are_not_bought_again(server):
    qwen = ["branch=generative", "generator=qwen", "generator.per_image=1", "generator.store=bought"]
    main([*COMMAND, "train.steps=3", *qwen, tiny.LENIENT])
    [made] = [result["generated"] for result in results() if result["generated"]]
    assert (made["kept"] + sum(made["rejected"].values()), server.asked) == (4, [])
