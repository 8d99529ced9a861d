"""Copies and near-duplicates never cross from what a run learns to what it is scored on without a word."""

import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tiny
from layouts import put
from PIL import ImageEnhance, ImageOps

from gipl.cli import main
from gipl.errors import UserError

CHANGES = {
    "recompressed": lambda picture: picture,
    "smaller": lambda picture: picture.reduce(2),
    "brighter": lambda picture: ImageEnhance.Brightness(picture).enhance(1.15),
    "mirrored": ImageOps.mirror,
    "turned": lambda picture: picture.rotate(90, expand=True),
    "shifted": lambda picture: picture.crop((2, 1, *picture.size)),
}


def photo(seed):
    blobs = np.random.default_rng(seed).integers(20, 220, (6, 8, 3), dtype=np.uint8)
    return PIL.Image.fromarray(blobs).resize((160, 120), PIL.Image.Resampling.BICUBIC)


def label(name, picture, labelled=True):
    put("root/classes.txt", "a")
    put(path := Path("root", name).with_suffix(".txt"), "0 0.5 0.5 0.3 0.3" if labelled else "")
    picture.save(path.with_name(Path(name).name), quality=60)


def photos_in(images):
    return {image.name.split("_")[0] for image in images}


@pytest.mark.parametrize("seed", range(3))
def test_a_hold_out_keeps_roboflows_copies_of_a_photo_on_one_side(read, seed):
    for number in range(60):  # augmented past recognition
        label(f"{number // 3}_jpg.rf.{number:032x}.jpg", photo(number))
    splits = read("root", "dataset.holdout=0.2", f"dataset.holdout_seed={seed}", form="yolo").splits
    assert len(splits["val"].images) == 12
    assert not photos_in(splits["val"].images) & photos_in(splits["train"].images)


@pytest.mark.parametrize("change", CHANGES)
def test_a_hold_out_keeps_near_duplicates_on_one_side_whatever_their_names(read, change):
    for number in range(20):
        label(f"{number}_a.png", photo(number))
        label(f"{number}_b.jpg", CHANGES[change](photo(number)))
    splits = read("root", "dataset.holdout=0.5", form="yolo").splits
    assert len(splits["val"].images) == 20
    assert not photos_in(splits["val"].images) & photos_in(splits["train"].images)


def test_a_fixed_camera_with_a_moving_object_takes_distinct_pictures(read):
    for number in range(10):
        picture = photo(0)
        picture.paste("white", (15 + 12 * number, 50, 27 + 12 * number, 62))
        label(f"{number}.png", picture)
    found = read("root", "dataset.holdout=0.2", form="yolo")
    assert (len(found.splits["val"].images), len(found.notes)) == (2, 1)


def test_a_fixed_camera_with_tiny_objects_is_held_out_by_its_boxes_and_says_so(plan):
    for number in range(10):
        picture = photo(0)
        picture.putpixel((10 + 7 * number, 30), (255, 255, 255))
        for name in (f"{number}_a.png", f"{number}_b.jpg"):
            label(name, picture)
            put(Path("root", name).with_suffix(".txt"), f"0 {(10 + 7 * number) / 160} 0.25 0.02 0.02")
    task = plan("dataset=yolo", "shots=all", "dataset.holdout=0.2", root="root").task
    assert not photos_in(task.scored.images) & photos_in(task.support.images)
    assert (len(task.scored.images), task.near_duplicates) == (4, {"val": 4})


def test_copies_of_one_photo_cannot_be_held_out(read):
    for number in range(30):
        label(f"{number}.jpg", ImageEnhance.Brightness(photo(0)).enhance(1 - number / 100))
    with pytest.raises(UserError, match="all near-duplicates"):
        read("root", "dataset.holdout=0.2", form="yolo")


def test_near_duplicates_between_the_users_splits_are_counted(train, capsys):
    for number in range(6):
        label(f"train/{number}.png", photo(number))
        label(f"test/{number}.jpg", photo(number if number < 4 else 100 + number))
    run = train("dataset=yolo", "branch=finetune", root="root")
    assert "near-duplicates of 4 of 6 test images" in capsys.readouterr().out
    assert tiny.read(run / "result.json")["data"]["near_duplicates"] == {"test": 4}


def test_identical_pixels_in_other_bytes_are_refused_by_a_run_and_by_check(data, tiny_run, refusal):
    PIL.Image.open(data / "test/test_0.png").save(data / "train/train_0.png", "BMP")
    tiny.edit(data / "annotations/train.json", lambda file: file["images"][0].update(width=0))
    for command in ("train", "check"):
        assert "train_0.png and " in refusal(command, *tiny_run("shots=all"))


def test_no_other_way_in_takes_a_near_duplicate_of_a_scored_image(plan):
    for number in range(4):
        label(f"train/{number}_a.png", photo(number))
        label(f"train/{number}_b.jpg", photo(number))
        label(f"test/{10 + number}_a.png", photo(10 + number))
    label("train/10_b.jpg", photo(10), labelled=False)
    rest = plan("dataset=yolo", "shots=1", "eval.split=rest", root="root").task
    assert not photos_in(rest.scored.images) & photos_in(rest.support.images)
    assert photos_in(plan("dataset=yolo", "shots=1", "dataset.unlabelled=rest", root="root").task.pool) == set("0123")
    Path("made").mkdir()
    shutil.copy("root/train/10_b.jpg", "made")
    with pytest.raises(UserError, match=r"(?s)would inflate the score.*10_b\.jpg"):
        plan("dataset=yolo", "branch=generative", "generator.folder=made", root="root")


def test_a_large_dataset_is_decoded_once_for_all_commands(data, tiny_run, capsys, monkeypatch):
    monkeypatch.setattr("gipl.data.fingerprints.MIN_BYTES_TO_SAVE", 1)

    def decoded():
        main(["train", *tiny_run("dry_run=true")])
        lines = capsys.readouterr().out.splitlines()
        return sum(int(line.split()[2].split("/")[0]) for line in lines if line.startswith("Checking images"))

    assert [decoded(), decoded()] == [11, 0]
    ImageOps.invert(PIL.Image.open(data / "test/test_0.png")).save(data / "test/test_0.png")
    assert [decoded(), decoded()] == [1, 0]
    cache = Path("outputs/stages/fingerprints.npz")
    cache.write_bytes(cache.read_bytes()[:2000] + bytes(500) + cache.read_bytes()[2500:])
    assert decoded() == 11
