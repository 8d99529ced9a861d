"""Which folders are splits. No labelled image is ever left out without an error."""

import shutil
from pathlib import Path

import PIL.Image
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from layouts import as_voc, as_yolo, put

from gipl.errors import UserError

XML = (
    "<annotation><object><name>a</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    "</object></annotation>"
)


def write_folders(folders):
    """One labelled image in each."""
    shutil.rmtree("root", ignore_errors=True)
    for number, folder in enumerate(folders):
        put(f"root/{folder}/{number}.xml", XML)
        PIL.Image.new("L", (16, 16), number).save(f"root/{folder}/{number}.png")


def counts(dataset):
    return {name: len(split.images) for name, split in dataset.splits.items()}


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("crash_test festival oval", {"train": 3}),
        ("airport harbour train_station", {"train": 3}),
        ("crash_test train_station", {"train": 2}),
        ("碰撞_test oval", {"train": 2}),
        ("bus car train", {"train": 3}),
        ("airport train_station test", {"train": 2, "test": 1}),
        ("train train_extra test", {"train": 2, "test": 1}),
        ("train/crash_test test/train_station", {"train": 1, "test": 1}),
        ("cars_train cars_test", {"train": 1, "test": 1}),
        ("VisDrone2019-DET-train VisDrone2019-DET-val VisDrone2019-DET-test-dev", {"train": 1, "val": 1, "test": 1}),
    ],
)
def test_a_folder_is_a_split_only_where_its_name_is_plain(read, folders, expected):
    write_folders(folders.split())
    assert counts(read("root", form="voc")) == expected


@pytest.mark.parametrize("folders", ["train test extra", "train crash_test"])
def test_a_labelled_folder_that_could_be_either_is_an_error(read, folders):
    write_folders(folders.split())
    with pytest.raises(UserError, match=rf"(?s)No split holds 1 labelled image.*root/{folders.split()[-1]}/"):
        read("root", form="voc")
    assert counts(read("root", "dataset.train=train", form="voc")) == {"train": 1}


NAMES = ["train", "test", "valid", "images", "crash_test", "train_station", "cars_train", "cars_val", "oval"]


@given(st.lists(st.lists(st.sampled_from(NAMES), max_size=2).map("/".join), min_size=1, max_size=5))
def test_every_labelled_image_is_in_a_split_unless_that_is_an_error(read, folders):
    write_folders(folders)
    try:
        outcome = sum(counts(read("root", form="voc")).values())
    except UserError as error:
        outcome = str(error)[:14]
    assert outcome in (len(folders), "No split holds")


def test_labelled_images_that_no_list_names_are_an_error_until_the_lists_are_chosen(read, data):
    root = as_voc(read(data), Path("root"))
    put(root / "ImageSets/Main/train.txt", "train_0\ntrain_1")
    with pytest.raises(UserError, match="No split holds 6 labelled images"):
        read(root, form="voc")
    lists = [f"dataset.{split}=ImageSets/Main/{split}.txt" for split in ("train", "test")]
    assert counts(read(root, *lists, form="voc")) == {"train": 2, "test": 3}


def test_a_labelled_coco_file_that_is_no_split_is_an_error(read, data):
    (data / "annotations/test.json").rename(data / "annotations/eval.json")
    with pytest.raises(UserError, match=r"(?s)No split holds 3 labelled images.*eval\.json"):
        read(data)
    (data / "annotations/eval.json").rename(data / "annotations/my_test.json")
    assert counts(read(data)) == {"train": 8, "test": 3}


@pytest.mark.parametrize("name", ["crash_test", "screenshots"])
def test_a_lone_coco_file_is_train_whatever_its_subject(read, name):
    tiny.write_split(Path("root"), name, 2)
    assert counts(read("root")) == {"train": 2}


def test_a_val_entry_that_repeats_train_does_not_hide_the_val_folder(read, data):
    root = as_yolo(read(data), Path("root"))
    (root / "test").rename(root / "val")
    put(root / "data.yaml", "train: train/images\nval: train/images\nnames: [a, b]")
    found = read(root, form="yolo")
    assert counts(found) == {"train": 8, "val": 3}
    assert found.notes == ("data.yaml gives the train images for val too, so that entry is not used.",)


def test_images_that_are_labelled_only_in_another_format_are_an_error(read):
    write_folders(["photos"] * 2)
    put("root/photos/classes.txt", "a")
    put("root/photos/1.txt", "0 0.5 0.5 0.2 0.2")
    assert counts(read("root", form="voc")) == {"train": 2}
    with pytest.raises(UserError, match=r"(?s)in another format.*0\.xml"):
        read("root", form="yolo")
    Path("root/photos/1.xml").unlink()
    with pytest.raises(UserError, match=r"(?s)in another format.*1\.txt"):
        read("root", form="voc")
