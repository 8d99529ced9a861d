import shutil
from pathlib import Path

import PIL.Image
import pytest
import tiny
from safetensors.torch import load_file, save_file

from gipl.cli import main
from gipl.errors import UserError


def predict(run, images, *options):
    main(["predict", str(run), str(images), "--out", "found", *options])
    return tiny.read("found/predictions.json")


def by_name(entries, file):
    names = {image["id"]: image["file_name"] for image in file["images"]}
    classes = {category["id"]: category["name"] for category in file["categories"]}
    return [(names[box["image_id"]], classes[box["category_id"]], box["bbox"], box["score"]) for box in entries]


@pytest.mark.parametrize(
    "overrides",
    [["branch=finetune", "detector.freeze=[]"], ["lora.rank=2"], ["lora.rank=2", "lora=direct"]],
    ids=["everything", "lora after", "lora direct"],
)
def test_a_copied_run_reproduces_its_own_predictions(train, data, detector, overrides):
    run = train(*overrides, detector=detector)
    copy = shutil.copytree(run, Path("from elsewhere"))
    shutil.rmtree(run.parent)
    found = predict(copy, data / "test", "--min-score", "0")
    own = by_name(tiny.read(copy / "predictions.json"), tiny.read(data / "annotations/test.json"))
    assert by_name(found["annotations"], found) == own
    assert len(own) > 3


def test_it_keeps_the_boxes_above_the_runs_own_score_and_draws_them(train, data):
    run = train("branch=zero_shot")
    scores = [entry["score"] for entry in tiny.read(run / "predictions.json")]
    lowest = tiny.read(run / "result.json")["min_score"]
    found = predict(run, data / "test")
    assert [entry["score"] for entry in found["annotations"]] == [score for score in scores if score >= lowest]
    assert [(one["id"], one["original_id"]) for one in found["categories"]] == [(1, 40), (2, 0)]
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


def zero_some_weights(run):
    path = run / "model/changes.safetensors"
    path.write_bytes(path.read_bytes()[:-200] + bytes(200))


def edit_card(change):
    return lambda run: tiny.edit(run / "model/model.json", change)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (drop_a_tensor, "missing: "),
        (zero_some_weights, "changes.safetensors is damaged"),
        (lambda run: (run / "model/changes.safetensors").write_bytes(b"cut"), "cannot be read"),
        (edit_card(lambda card: card.update(adapters=None)), "unexpected: "),
        (edit_card(lambda card: card.update(format_version=4)), "newer gipl"),
        (edit_card(lambda card: card["model"].update(target="os.system")), "add --allow os.system"),
        (
            edit_card(lambda card: card["model"].update(target="gipl.detectors.base.Tensor")),
            "not a subclass of gipl.detectors.base.Detector",
        ),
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


@pytest.fixture
def run(train):
    return train("branch=zero_shot")


def names(file):
    return [image["file_name"] for image in file["images"]]


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("more", [["eval.max_detections=5"], ["dataset.tile=64"]], ids=["whole", "in tiles"])
def test_the_scoring_cap_does_not_limit_it(train, more):
    PIL.Image.effect_noise((256, 256), 80).save("mosaic.png")
    capped = train("branch=zero_shot", *more)
    free = train("branch=zero_shot", *more, "eval.max_detections=100000")
    scores = [[box["score"] for box in predict(one, "mosaic.png")["annotations"]] for one in (capped, free)]
    assert scores[0] == scores[1]
    assert len(scores[0]) > tiny.read(capped / "result.json")["metrics"]["max_detections"]


def test_every_file_is_read_or_named(run, data, capsys):
    picture = PIL.Image.open(data / "test/test_0.png")
    Path("in").mkdir()
    for name in ("a.avif", "b.gif", "c.jfif"):
        picture.save(f"in/{name}")
    shutil.copy(Path(__file__).parent / "samples/turned.heic", "in/d.HEIC")
    picture.save("in/e.tif", save_all=True, append_images=[picture])
    Path("in/linked").symlink_to(data / "test")
    Path("in/f.dng").touch()
    capsys.readouterr()
    linked = [f"linked/test_{number}.png" for number in range(3)]
    assert names(predict(run, "in")) == ["a.avif", "b.gif", "c.jfif", "d.HEIC", "e.tif", *linked]
    said = capsys.readouterr().out
    assert "1 .dng file (in/f.dng)" in said
    assert "first page or frame is read: 1 image (in/e.tif)" in said


def test_a_folder_gives_its_images_in_order_without_hidden_files(run):
    for name in ("in/b é.JPG", "in/sub/a.png", "in/a.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", (4, 4)).save(name)
    for name in ("in/._a.png", "in/.DS_Store", "in/notes.txt"):
        Path(name).write_text("not an image")
    found = predict(run, "in")["images"]
    assert [(image["id"], image["file_name"]) for image in found] == [(1, "a.png"), (2, "b é.JPG"), (3, "sub/a.png")]


def test_unreadable_images_are_listed_and_the_rest_are_predicted(run, data, refusal):
    (data / "test/test_1.png").write_bytes((data / "test/test_1.png").read_bytes()[:200])
    (data / "test/empty.jpg").touch()
    (data / "test/gone.jpg").symlink_to("nowhere")
    said = refusal("predict", run, data / "test", "--out", "found")
    assert all(words in said for words in ("Skipped 3 images", "test_1.png", "empty.jpg", "gone.jpg"))
    found = tiny.read("found/predictions.json")
    assert [(image["id"], image["file_name"]) for image in found["images"]] == [(1, "test_0.png"), (2, "test_2.png")]


def test_several_inputs_keep_their_names_apart(run, data):
    shutil.copytree(data / "test", data / "again")
    inputs = [data / "test", data / "again/test_0.png", data / "test/test_1.png"]
    main(["predict", str(run), *map(str, inputs), "--out", "found"])
    expected = ["again/test_0.png", "test/test_0.png", "test/test_1.png", "test/test_2.png"]
    assert names(tiny.read("found/predictions.json")) == expected


def test_a_second_output_replaces_the_first_and_leaves_the_users_files(run, data):
    predict(run, data)
    Path("found/pictures/notes.txt").touch()
    predict(run, data / "test/test_0.png")
    assert files_in("found/pictures") == ["notes.txt", "test_0.png.jpg"]
    assert files_in("found/originals") == ["test_0.png"]
    assert len(list(data.rglob("*.png"))) == 11
    assert names(predict(run, "found/originals")) == files_in("found/originals") == ["test_0.png"]


@pytest.mark.parametrize("out", ["p1", "photos/p1", "photos"])
def test_the_output_is_a_dataset_of_the_original_images(run, data, read, out):
    shutil.copytree(data / "test", "photos")
    for name, other in (("train/test_0.png", "train_0"), ("x/train/test_0.png", "train_1")):  # names that repeat
        Path("photos", name).parent.mkdir(parents=True)
        shutil.copy(data / f"train/{other}.png", Path("photos", name))
    expected = [path.read_bytes() for path in sorted(Path("photos").rglob("*.png"))]
    for _ in range(2):
        main(["predict", str(run), "photos", "--out", out])
    shutil.copytree(out, "sent", ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree("photos")
    images = read("sent").splits["train"].images
    assert [image.path.read_bytes() for image in images] == expected
    assert all(image.boxes for image in images)


def test_drawn_pictures_are_never_read_as_images(run, data, read):
    main(["predict", str(run), str(data / "test"), "--out", str(data / "test/earlier")])
    assert names(predict(run, data / "test")) == [f"test_{number}.png" for number in range(3)]
    shutil.rmtree("found/originals")  # as the first release left it
    Path("found/.gipl-predict.json").unlink()
    with pytest.raises(UserError, match="is missing"):
        read("found")
