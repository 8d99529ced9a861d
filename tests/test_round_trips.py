"""From `gipl predict` to a labelling tool, and back into `gipl train`."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
from datumaro import Dataset as Imported

import gipl
from gipl.api import class_names
from gipl.cli import main
from gipl.config.paths import HOME
from gipl.data.dataset import read_dataset
from gipl.data.label_files import ENDINGS, WRITERS
from gipl.data.records import Box, Image
from gipl.evaluation.to_correct import in_order_of_gain

NAMES = ['=1+1 <b>&"x"', "no: é#"]


@pytest.fixture
def predict(tiny_weights, data):
    def run(*words, photos=data / "train", classes=NAMES):
        flags = ["--classes", ",".join(classes), "--weights", str(tiny_weights("owlvit"))]
        main(["predict", *flags, str(photos), "--out", "out", *words])

    return run


@pytest.fixture(autouse=True)
def _at_a_tiny_image_size(monkeypatch):
    compose = class_names.compose
    monkeypatch.setattr(class_names, "compose", lambda _: compose(["detector.image_size=64"]))


@pytest.fixture
def reread(config):
    def dataset(form, root="out"):
        found = read_dataset(
            config(f"dataset={form}", f"dataset.root={root}").dataset, Path(root), None, complete="auto"
        )
        assert not found.faults
        return found.classes, {image.path.name: image for image in found.splits["train"].images}

    return dataset


def label_file(form, stem):
    return Path("out", "labels" if form == "yolo" else "originals", stem + ENDINGS[form])


def correct(form, image, classes):
    label_file(form, image.path.stem).write_text(WRITERS[form](image, classes), encoding="utf-8")


@pytest.mark.parametrize("form", WRITERS)
def test_a_folder_reads_back_as_model_labelled_until_somebody_corrects_it(predict, reread, form, capsys):
    predict("--format", form)
    written = tiny.read("out/predictions.json")
    classes, images = reread(form)
    assert set(classes) == set(NAMES)
    first = sorted(
        (*box["bbox"][:2], NAMES[box["category_id"] - 1]) for box in written["annotations"] if box["image_id"] == 1
    )
    found = sorted((*box.xyxy[:2], classes[box.label]) for box in images["train_0.png"].boxes)
    assert len(found) == len(first) > 0
    assert all(any(a[2] == b[2] and np.allclose(a[:2], b[:2], atol=0.51) for b in found) for a in first)
    assert {(image.review, box.source) for image in images.values() for box in image.boxes} == {("untouched", "model")}

    one, none, saved = (images[f"train_{n}.png"] for n in range(3))
    correct(form, Image(0, one.name, one.path, one.width, one.height, (Box((5, 6, 30, 40), 0),)), classes)
    correct(form, Image(0, none.name, none.path, none.width, none.height), classes)
    label_file(form, "train_2").write_bytes(label_file(form, "train_2").read_bytes() + b"\n")  # saved, but unchanged
    mine = {stem: label_file(form, stem).read_bytes() for stem in ("train_0", "train_1", "train_2")}
    capsys.readouterr()
    predict(
        "--format", form, "--min-score", "0", photos=saved.path.with_name("train_5.png"), classes=["new", *NAMES[::-1]]
    )
    assert "3 label files" in capsys.readouterr().out
    assert {stem: label_file(form, stem).read_bytes() for stem in mine} == mine
    later, images = reread(form)
    assert {name: (image.complete, [later[box.label] for box in image.boxes]) for name, image in images.items()} == {
        "train_0.png": (True, [classes[0]]),
        "train_1.png": (True, []),
        "train_2.png": (False, []),
        "train_5.png": (False, []),
    }


def test_an_export_from_cvat_is_told_from_what_gipl_wrote(predict, reread):
    predict()
    importer = "coco_instances"
    shutil.copytree("out/originals", "upload/images/default")
    tiny.write(Path("upload/annotations/instances_default.json"), tiny.read("out/predictions.json"))
    dataset = Imported.import_from("upload", importer)
    items = sorted(dataset, key=lambda item: item.id)
    items[0].annotations.pop()
    Imported.from_iterable(items, categories=dataset.categories()).export("out/corrected", importer)
    shutil.copytree("out/originals", "out/corrected/images", dirs_exist_ok=True)
    _, images = reread("coco", "out/corrected")
    assert [name for name, image in images.items() if image.complete] == ["train_0.png"]
    assert sum(bool(image.boxes) for image in images.values()) <= 1


def test_labels_drawn_without_the_models_boxes_are_not_taken_for_corrections(predict, reread):
    predict()
    own = [{"image_id": number, "category_id": 1, "bbox": [40, 41, 13, 7]} for number in range(1, 9)]
    by_chance = tiny.read("out/predictions.json")["annotations"][0]
    tiny.edit(Path("out/predictions.json"), lambda file: file.update(annotations=[*own, by_chance]))
    assert {image.complete for image in reread("coco")[1].values()} == {None}


def test_x_anylabelings_mark_makes_the_models_boxes_given(predict, reread):
    predict("--format", "labelme")
    tiny.edit(label_file("labelme", "train_0"), lambda file: file.update(checked=True))
    tiny.edit(label_file("labelme", "train_1"), lambda file: file.update(flags={"verified": True}))
    taken = {name: {box.source for box in one.boxes} for name, one in reread("labelme")[1].items() if one.complete}
    assert taken == {"train_0.png": {"given"}, "train_1.png": {"given"}}


def test_counts_have_a_row_for_each_image_and_names_stay_text(predict, data):
    (data / "train/train_0.png").rename(data / 'train/-a,"b".png')
    predict()
    with Path("out/counts.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert (header, rows[0][0], len(rows)) == (["file_name", f"'{NAMES[0]}", NAMES[1]], '\'-a,"b".png', 8)
    boxes = [(box["image_id"], box["category_id"]) for box in tiny.read("out/predictions.json")["annotations"]]
    assert [list(map(int, row[1:])) for row in rows] == [
        [boxes.count((n, 1)), boxes.count((n, 2))] for n in range(1, 9)
    ]


def test_the_api_finds_the_same_boxes_from_names(predict, data, tiny_weights):
    predict()
    photos = sorted((data / "train").iterdir())
    found = gipl.from_classes(NAMES, photos, weights=tiny_weights("owlvit")).predict(photos)
    scores = [box["score"] for box in tiny.read("out/predictions.json")["annotations"]]
    assert np.concatenate([one.confidence for one in found]).tolist() == pytest.approx(scores)


def test_what_would_lose_a_file_is_refused_before_any_prediction(predict, data, refusal):
    def said(*words, photos=data / "train"):
        return refusal("predict", "--classes", "a", photos, "--out", "out", *words)

    assert "none of them blank" in refusal("predict", "--classes", "a,,b", data, "--out", "out")
    assert "--classes NAME,NAME" in refusal("predict", data, "--out", "out")
    shutil.copy(data / "test/test_0.png", data / "test/test_0.jpg")
    assert "test_0.jpg, test_0.png" in said("--format", "voc", photos=data / "test")
    predict("--format", "voc")
    assert "Add --format voc" in said("--format", "yolo")
    shutil.rmtree("out")
    tiny.write(Path("out/counts.csv"), "mine")
    assert "counts.csv is a file that gipl predict did not write" in said()


def test_in_the_photos_own_folder_the_users_label_files_stay(predict, data, reread):
    shutil.copytree(data / "train", "out")
    mine = WRITERS["voc"](Image(0, "train_0.png", Path(), 0, 0, (Box((5, 6, 30, 40), 0),)), ["mine"])
    Path("out/train_0.xml").write_text(mine)
    for _ in range(2):
        predict("--format", "voc", photos="out")
    assert Path("out/train_0.xml").read_text() == mine
    assert [(name, one.review) for name, one in reread("voc")[1].items() if one.boxes] == [("train_0.png", "saved")]


def test_images_with_rare_classes_come_first():
    def image(name, *labels):
        return Image(0, name, Path(name), 9, 9, tuple(Box((0, 0, 1, 1), label) for label in labels))

    found = (image("empty"), image("common", 0, 0, 0), image("rare", 1), image("rare again", 1), image("other", 2))
    assert [one.name for one in in_order_of_gain(found, [20, 0, 1])] == [
        "rare",
        "rare again",
        "other",
        "common",
        "empty",
    ]


def test_the_tutorial_runs_with_corrections_from_the_true_labels(data, read, tiny_run, tiny_weights, capsys):
    shutil.copytree(data / "train", "photos")
    truth = read(data)
    commands = re.findall(r"^gipl (.*?)(?: +#.*)?$", (HOME / "docs/tutorial.md").read_text(), re.MULTILINE)
    small = [
        word
        for word in tiny_run("refine=auto", "refine.map_patches=16")
        if word.startswith(("detector", "refine", "train", "dataset.tile"))
    ]
    run, results = None, []
    for line in commands:
        words = shlex.split(line.replace("RUN_DIR", str(run)))
        if words[0] == "train":
            with Path("labels/to_correct.csv").open(newline="") as file:
                chosen = [row["file_name"] for row in csv.DictReader(file)][:3]
            for image in (image for image in truth.splits["train"].images if image.name in chosen):
                Path("labels/originals", image.name).with_suffix(".json").write_text(
                    WRITERS["labelme"](image, ["fish", "penguin"])
                )
        extra = small if words[0] in ("train", "check") else ["--weights", str(tiny_weights("owlvit"))]
        main([*words, *extra])
        if words[0] == "train":
            run = Path(re.search("Run folder: (.*)", capsys.readouterr().out)[1])
            results.append(json.loads((run / "result.json").read_text()))
    assert [(result["data"]["support_boxes"], result["cross_validation"]["images"]) for result in results] == [
        (12, 3),
        (24, 6),
    ]
    assert len(Path("counted/counts.csv").read_text().splitlines()) == 9
