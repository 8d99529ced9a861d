import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
from layouts import as_carpk, as_coco, as_dior, as_dota, as_voc, boxes_by_name, put
from outcomes import results

from gipl.cli import main
from gipl.config.paths import HOME
from gipl.data.download.manifest import downloadable
from gipl.data.records import Box, Image
from gipl.errors import UserError
from gipl.evaluation.dota_scores import voc07_scores

PRESETS = sorted(path.stem for path in (HOME / "conf/dataset").glob("*.yaml") if "source:" in path.read_text())
NATIVE = {
    "dota": (as_dota, ("small-vehicle", "storage-tank")),
    "dior": (as_dior, ("Expressway-Service-area", "golffield")),
    "carpk": (as_carpk, ("car", "car")),
}


@pytest.fixture
def tiny_model(tiny_weights):
    weights = f"detector.weights={tiny_weights('owlvit')}"
    return ["detector=owlvit", weights, "detector.image_size=64", "train.steps=2", "refine=none"]


@pytest.mark.parametrize("name", PRESETS)
def test_absent_data_gets_its_source_and_its_tree(name, refusal):
    remedy = f"If you .*\n  gipl download {name}$" if name in downloadable() else rf"Get {name} from .*\n  \S"
    assert re.search(rf"data/{name}, which is not a folder. {remedy}", refusal("train", f"dataset={name}"))


@pytest.mark.parametrize("name", NATIVE)
def test_a_native_download_and_its_coco_repack_run_through_their_preset(read, data, tiny_model, name):
    write, classes = NATIVE[name]
    shapes = replace(read(data), classes=classes)
    write(shapes, Path("data", name.upper()))
    assert boxes_by_name(read(f"data/{name.upper()}", form=name)) == boxes_by_name(shapes)
    main(["train", f"dataset={name}", *tiny_model, "shots=2"])
    [result] = results()
    assert result["metrics"]["AP50"] is not None
    assert (result["identity"]["dataset"], "VOC07" in result["metrics"]) == (name, name == "dota")
    assert (result["config"]["branch"]["name"], result["config"]["shot"]) == (
        ("pseudo", "instance") if name == "carpk" else ("finetune", "image")
    )
    repack = as_coco(replace(shapes, classes=(classes[0], "other")), Path("repack"))
    assert read(repack, form=name).classes == (classes[0], "other")


def test_a_presets_words_fit_any_spelling_and_the_command_line_wins(read, data, plan, config):
    root = as_voc(replace(read(data), classes=("expressway service area", "Golf Course")), Path("dior"))
    assert read(root, form="dior").classes == ("Expressway-Service-area", "golffield")
    planned = plan("dataset=dior", "++dataset.prompts.golffield=lawn", root=root)
    assert planned.setup.model.prompts == ("a photo of a highway service area", "a photo of a lawn")
    chosen = config("branch=pseudo", "shot=instance", "dataset=dota")
    assert (chosen.branch.name, chosen.shot) == ("pseudo", "instance")


def test_dotas_versions_are_told_apart_and_its_test_images_get_task_2_files(read, data, tiny_model):
    shapes, root = replace(read(data), classes=("ship", "plane")), Path("data/dota")
    shapes = replace(shapes, splits={"train": shapes.splits["train"], "val": shapes.splits["test"]})
    as_dota(shapes, root, "{}/labelTxt-v1.0/labelTxt")
    for ending in ("", "_hbb"):
        as_dota(replace(shapes, classes=("ship", "container-crane")), root, "{0}/labelTxt-v1.5/DOTA-v1.5_{0}" + ending)
    shutil.copytree(root / "val/images", root / "test/images")
    put(root / "test/test_info.json", "{}")
    with pytest.raises(UserError, match=r"DOTA 1\.0 and 1\.5\. Choose one"):
        read(root, form="dota")
    assert [len(read(root, f"dataset.version={version}", form="dota").classes) for version in (1, 1.5)] == [15, 16]

    command = ["train", "dataset=dota", "dataset.version=1.5", *tiny_model, "dataset.tile=64"]
    main(command)
    [result] = results()
    assert "The test split has no labels, so the scores are on val" in result["data"]["notes"][0]
    main([*command, "eval.split=test", "output_dir=test"])
    [run] = [path.parent for path in Path("test").glob("*/result.json")]
    assert len(list(run.glob("task2/Task2_*.txt"))) == 16
    ships = [box for box in tiny.read(run / "predictions.json") if box["category_id"] == 2]
    lines = [line.split() for line in (run / "task2/Task2_ship.txt").read_text().splitlines()]
    assert [(name, float(score)) for name, score, *_ in lines] == [
        (f"test_{b['image_id'] - 1}", b["score"]) for b in ships
    ]
    x, y, width, height = ships[0]["bbox"]
    assert [float(value) for value in lines[0][2:]] == pytest.approx([x, y, x + width, y + height])


def test_dotas_score_is_eleven_points_with_inclusive_pixels_and_no_difficult_objects():
    def image(*boxes):
        return (Image(1, "a", Path("a"), 999, 999, boxes),)

    truth = image(
        Box((0, 0, 9, 9), 0), Box((20, 0, 29, 9), 0), Box((40, 0, 49, 9), 0, ignore=True), Box((0, 0, 5, 5), 2)
    )
    guesses = [
        (40, 0, 49, 9),  # the difficult one, which does not count
        (0, 0, 9, 4.1),  # a hit: 51 of 100 pixels, though only 46% without the last row
        (0, 0, 9, 9),  # a repeat
        (20, 0, 29, 4),  # a miss, at exactly one half
        (20, 0, 29, 9),
    ]
    found = image(*(Box(corners, 0, score=1 - rank / 10) for rank, corners in enumerate(guesses)))
    assert voc07_scores(truth, found, 3) == [pytest.approx(100 * np.mean([1] * 6 + [2 / 4] * 5)), None, 0]


def test_submit_writes_the_challenges_files_and_never_chooses(data, tiny_model, refusal, capsys):
    train = tiny.read(data / "annotations/train.json")
    for shots in (1, 5, 10):
        tiny.write(data / f"annotations/{shots}_shot.json", {**train, "annotations": train["annotations"][:shots]})
    (data / "annotations/train.json").unlink()
    tiny.edit(data / "annotations/test.json", lambda file: file.pop("annotations"))
    for name in ("ruod", "carpk", "dataset3"):
        shutil.copytree(data, f"data/{name}")
    sweep = ["train", "-m", *tiny_model, "branch=finetune", "shot=file"]
    main([*sweep, "dataset=ruod,carpk", "shots=1,5,10"])
    main([*sweep, "dataset=coco", "dataset.root=data/dataset3", "shots=1,5"])
    said = refusal("submit", "outputs", "--out", "partial")
    assert re.search(r"1 of the nine .*\n  dataset3_10shot.json \(cardd\): no run", said)

    main([*sweep, "dataset=coco", "dataset.root=data/dataset3", "shots=10", "seed=0,1"])
    assert re.search(r"(?s)dataset3_10shot.json: seed=0 .*seed=1", refusal("submit", "outputs", "--out", "files"))
    assert not Path("files").exists()
    assert "names no setting" in refusal("submit", "outputs", "--out", "files", "--only", "sed=0")
    main(["submit", "outputs", "--out", "files", "--only", "seed=0"])
    names = [f"dataset{number}_{shots}shot.json" for number in (1, 2, 3) for shots in (10, 1, 5)]
    assert sorted(path.name for path in Path("files").iterdir()) == names
    for name, run in (("dataset2_5shot", "carpk_*_5shot-*"), ("dataset3_10shot", "dataset3_*_10shot-*seed0*")):
        [predictions] = Path("outputs").glob(f"{run}/predictions.json")
        assert tiny.read(f"files/{name}.json") == tiny.read(predictions) != []
