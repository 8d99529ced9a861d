import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from layouts import boxes_by_name

from gipl.data.clean import clean_boxes
from gipl.data.records import Box, Image
from gipl.errors import UserError


@pytest.fixture
def records(read):
    return lambda root, *overrides: boxes_by_name(read(root, *overrides))


def test_boxes_become_corners_and_ids_stay_as_written(data, read):
    file, split = tiny.read(data / "annotations/test.json"), read(data).splits["test"]
    x, y, width, height = file["annotations"][0]["bbox"]
    assert (x, y, x + width, y + height) in [box.xyxy for box in split.images[0].boxes]
    assert split.images[0].id == "test-8589934592"
    assert split.category_ids == {0: 40, 1: 0}


def renumber_categories(file):
    file["categories"].reverse()
    for entry, key in [*((c, "id") for c in file["categories"]), *((a, "category_id") for a in file["annotations"])]:
        entry[key] = f"c{entry[key]}"


FORMS = {
    "other category ids and order": renumber_categories,
    "repeated annotation ids": lambda file: [a.update(id=0) for a in file["annotations"]],
    "null fields": lambda file: [a.update(area=None, iscrowd=None) for a in file["annotations"]],
    "no sizes": lambda file: [i.update(width=None, height=0) for i in file["images"]],
    "ids as text in one list": lambda file: [a.update(category_id=str(a["category_id"])) for a in file["annotations"]],
    "backslashes": lambda file: [i.update(file_name="test\\" + i["file_name"]) for i in file["images"]],
    "stray spaces in names": lambda file: [c.update(name=f" {c['name']}\xa0") for c in file["categories"]],
    "another order": lambda file: (file["images"].reverse(), file["annotations"].reverse()),
    "repeated boxes": lambda file: file["annotations"].extend(file["annotations"][:2]),
}


@pytest.mark.parametrize("form", FORMS)
def test_another_form_of_the_file_gives_the_same_records(data, records, form):
    before = records(data)
    tiny.edit(data / "annotations/test.json", FORMS[form])
    assert records(data) == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_records(data, records, encoding):
    before, path = records(data), data / "annotations/test.json"
    path.write_text(json.dumps(tiny.read(path), indent=2), encoding, newline="\r\n")
    assert records(data) == before


def test_one_image_folder_gives_the_same_records(data, records, tmp_path):
    for split, count in (("train", 8), ("test", 3)):
        tiny.write_split(tmp_path / "flat", split, count, folder="images")
    assert records(tmp_path / "flat") == records(data)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (
            lambda file: file["annotations"][2].update(bbox=[1, 2, 3]),
            r"test.json is not valid COCO at annotations\[2\].bbox",
        ),
        (lambda file: file["annotations"][2].update(bbox=[1, 2, 3, float("nan")]), "finite"),
        (lambda file: file["annotations"][1].update(category_id=9), r"annotations\[1\] has category_id 9"),
        (lambda file: file["annotations"][1].update(image_id=9), "has image_id 9"),
        (lambda file: file["images"].append(file["images"][0]), "same image id twice"),
        (lambda file: file["images"].append({**file["images"][0], "id": 1}), "same file_name twice"),
        (lambda file: file["images"][0].update(width=17), "its labels say 17 x"),
        (lambda file: file["categories"][0].update(name=" "), r"categories\[0\].name"),
        (lambda file: file.pop("categories"), "at categories"),
        (
            lambda file: [i.update(file_name=f"x{i['file_name']}") for i in file["images"]],
            "(?s)3 files.*xtest_0.*xtest_2",
        ),
    ],
)
def test_a_broken_file_is_named_with_its_fault(data, records, change, said):
    tiny.edit(data / "annotations/test.json", change)
    with pytest.raises(UserError, match=said):
        records(data)


@pytest.mark.parametrize("text", ["", '{"images": [', "[]", "[" * 100_000], ids=["empty", "cut", "list", "deep"])
def test_a_file_that_is_not_coco_is_named(data, records, text):
    (data / "annotations/train.json").write_text(text)
    with pytest.raises(UserError, match=r"train\.json is not"):
        records(data)


def test_an_unknown_layout_gets_what_was_expected_and_found(data, records):
    shutil.rmtree(data / "annotations")
    with pytest.raises(UserError, match=r"(?s)no COCO labels.*test/: 3 \.png.*train/: 8 \.png.*dataset\.train="):
        records(data)


def cleaned(*corners):
    repairs = Counter()
    image = clean_boxes(Image(1, "a", Path("a"), 100, 50, tuple(Box(xyxy, 0) for xyxy in corners)), repairs)
    return [box.xyxy for box in image.boxes], repairs


def test_each_repair_is_made_and_counted():
    boxes, repairs = cleaned((30, 20, 10, 5), (5, 5, 5, 9), (90, 40, 130, 70), (200, 0, 210, 9), (10, 5, 30, 20))
    assert boxes == [(10, 5, 30, 20), (90, 40, 100, 50)]
    assert list(repairs.values()) == [1] * 5


def test_a_box_rounded_just_past_the_edge_stays_as_written():
    assert cleaned((-1, 10, 20, 51.1)) == ([(-1, 10, 20, 51.1)], {})


@given(st.lists(st.tuples(*[st.integers(-20, 120)] * 4), max_size=8))
def test_cleaning_gives_sound_boxes_and_a_second_pass_finds_nothing(corners):
    boxes, repairs = cleaned(*corners)
    assert all(-2 <= left < right <= 102 and -2 <= top < bottom <= 52 for left, top, right, bottom in boxes)
    assert len(boxes) + sum(count for repair, count in repairs.items() if "dropped" in repair) == len(corners)
    assert cleaned(*boxes) == (boxes, {})
