import shutil
from pathlib import Path

import PIL.Image
import pytest
import tiny
from safetensors.torch import load_file, save_file

from gipl.cli import main


def predict(run, images, *options):
    main(["predict", str(run), str(images), "--out", "found", *options])
    return tiny.read("found/predictions.json")


def by_name(entries, images):
    names = {image["id"]: image["file_name"] for image in images}
    return [(names[entry["image_id"]], entry["category_id"], entry["bbox"], entry["score"]) for entry in entries]


@pytest.mark.parametrize(
    "overrides",
    [["branch=finetune", "detector.freeze=[]"], ["lora.rank=2"], ["lora.rank=2", "lora=direct"]],
    ids=["everything", "lora after", "lora direct"],
)
def test_a_copied_run_reproduces_its_own_predictions(train, data, detector, overrides):
    run = train(*overrides, "eval.max_detections=20", detector=detector)
    copy = shutil.copytree(run, Path("from elsewhere"))
    shutil.rmtree(run.parent)
    found = predict(copy, data / "test", "--min-score", "0")
    own = by_name(tiny.read(copy / "predictions.json"), tiny.read(data / "annotations/test.json")["images"])
    assert by_name(found["annotations"], found["images"]) == own
    assert len(own) > 3


def test_it_keeps_the_boxes_above_the_runs_own_score_and_draws_them(train, data):
    run = train("branch=zero_shot")
    scores = [entry["score"] for entry in tiny.read(run / "predictions.json")]
    lowest = tiny.read(run / "result.json")["min_score"]
    found = predict(run, data / "test")
    assert [entry["score"] for entry in found["annotations"]] == [score for score in scores if score >= lowest]
    assert found["categories"] == [{"id": 40, "name": "red_square"}, {"id": 0, "name": "blue disc"}]
    assert PIL.Image.open("found/pictures/test_0.png.jpg").width > 100

    best = predict(run, data / "test", "--min-score", str(max(scores)))
    assert [entry["score"] for entry in best["annotations"]] == [max(scores)]


def test_local_weights_that_moved_are_named_and_checked(train, data, tiny_weights, refusal, tmp_path):
    weights = shutil.copytree(tiny_weights("owlvit"), tmp_path / "weights")
    run = train("branch=zero_shot", f"detector.weights={weights}")
    moved = weights.rename("moved")
    assert "--weights" in refusal("predict", run, data / "test", "--out", "found")
    assert len(predict(run, data / "test/test_0.png", "--weights", "moved")["images"]) == 1

    tensors = load_file(moved / "model.safetensors")
    save_file({name: tensor * 2 for name, tensor in tensors.items()}, moved / "model.safetensors", {"format": "pt"})
    assert "other weights" in refusal("predict", run, data / "test", "--out", "found", "--weights", moved)


def drop_a_tensor(run):
    tensors = load_file(run / "model/changes.safetensors")
    save_file({name: tensors[name].clone() for name in list(tensors)[1:]}, run / "model/changes.safetensors")


def edit_card(change):
    return lambda run: tiny.edit(run / "model/model.json", change)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (drop_a_tensor, "missing: "),
        (lambda run: (run / "model/changes.safetensors").write_bytes(b"cut"), "cannot be read"),
        (edit_card(lambda card: card.update(adapters=None)), "unexpected: "),
        (edit_card(lambda card: card.update(format_version=2)), "newer gipl"),
        (edit_card(lambda card: card["model"].update(target="os.system")), "model.target"),
        (edit_card(lambda card: card["model"].update(target="gipl.detectors.base.Tensor")), "not a detector"),
        (lambda run: shutil.rmtree(run / "model"), "not a finished run"),
    ],
)
def test_a_damaged_run_is_refused(train, data, refusal, damage, said):
    run = train("branch=finetune", "lora.rank=2")
    damage(run)
    assert said in refusal("predict", run, data / "test", "--out", "found")


def test_it_overwrites_only_its_own_output(train, data, refusal):
    run = train("branch=zero_shot")
    before = (run / "predictions.json").read_bytes()
    assert "Choose another --out" in refusal("predict", run, data / "test", "--out", run)
    assert (run / "predictions.json").read_bytes() == before

    for _ in range(2):
        main(["predict", str(run), str(data / "test"), "--out", "corrected"])
    tiny.edit(Path("corrected/predictions.json"), lambda file: file["annotations"].pop())
    corrected = tiny.read("corrected/predictions.json")
    assert "Choose another --out" in refusal("predict", run, data / "test", "--out", "corrected")
    assert tiny.read("corrected/predictions.json") == corrected

    shutil.copytree(data / "test", "mine/pictures")
    assert "Choose another --out" in refusal("predict", run, "mine/pictures", "--out", "mine")
    assert "holds no images" in refusal("predict", run, data / "annotations", "--out", "found")
    assert str(run) in refusal("predict", run.parent, data / "test", "--out", "found")
