import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import layouts
import PIL.Image
import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import as_coco, as_cvat, as_dota, as_labelme, as_voc, as_yolo, boxes_by_name, put

from gipl.data import tree
from gipl.data.classes import folded
from gipl.data.formats import dior, dota
from gipl.data.records import Box, Dataset, Image, Split
from gipl.data.shots import draw_shots
from gipl.errors import UserError

WRITERS = {"coco": as_coco, "yolo": as_yolo, "voc": as_voc, "dota": as_dota, "labelme": as_labelme, "cvat": as_cvat}


@pytest.fixture
def shapes(read, data):
    return replace(read(data), classes=("plane", "storage-tank"))


@pytest.mark.parametrize(
    ("form", "name", "classes", "expected"),
    [
        ("coco", "cars", 1, {"train": (33, 709), "test": (20, 530)}),
        ("yolo", "aquarium", 7, {"train": (112, 832), "val": (26, 199), "test": (63, 582)}),
        ("coco", "nwpu", 10, {"train": (91, 809), "val": (14, 102), "test": (41, 388)}),
        ("voc", "bccd", 3, {"train": (205, 2804), "val": (87, 1137), "test": (72, 945)}),
        ("yolo", "formats/roboflow_yolo", 4, {"train": (3, 66), "val": (3, 72), "test": (2, 20)}),
    ],
)
def test_check_gives_the_known_counts_of_the_real_datasets(shared, checked, form, name, classes, expected):
    summary = checked(f"dataset={form}", f"dataset.root={shared / name}")
    assert {split: (found["images"], found["boxes"]) for split, found in summary["splits"].items()} == expected
    assert len(summary["classes"]) == classes
    assert all(PIL.Image.open(sheet).width > 1000 for sheet in summary["sheets"])


def test_every_dota_and_dior_sample_is_read(shared):
    found = {path.stem: dota.parse(path).objects for path in (shared / "formats/dota/labelTxt").iterdir()}
    assert (sum(map(len, found.values())), len(found["P0706"])) == (984, 536)
    assert found["P0706"][0] == ("ship", (1054, 1011, 1112, 1062), True)
    upright, oriented = (
        [
            found
            for path in sorted((shared / "formats/dior/annotations" / kind).iterdir())
            for found in dior.parse(path)[0]
        ]
        for kind in ("horizontal", "oriented")
    )
    assert len(upright) == 51
    assert upright[0] == oriented[0] == ("golffield", (133, 237, 684, 672), False)
    assert {found.name for found in upright} == {found.name for found in oriented} <= set(dior.CLASSES)


@st.composite
def datasets(draw):
    words = st.text("abAB é&<'\"_.", min_size=1, max_size=6).map(lambda text: " ".join(text.split())).filter(bool)
    classes, splits = tuple(draw(st.lists(words, min_size=1, max_size=3, unique_by=folded))), {}
    for name in ("train", "val", "test")[: draw(st.integers(1, 3))]:
        images = []
        for number in range(draw(st.integers(1, 3))):
            size = draw(st.integers(8, 3000)), draw(st.integers(8, 60))
            spans = [
                st.lists(st.integers(150, 100 * side), min_size=2, max_size=2, unique=True).map(sorted) for side in size
            ]
            drawn = draw(st.lists(st.tuples(*spans, st.integers(0, len(classes) - 1)), min_size=not number, max_size=4))
            boxes = {Box((xs[0] / 100, ys[0] / 100, xs[1] / 100, ys[1] / 100), label) for xs, ys, label in drawn}
            images.append(Image(number, "", Path(f"{name} é.{number}.png"), *size, tuple(boxes)))
        splits[name] = Split(Path(), tuple(images), {})
    return Dataset(Path(), classes, splits)


@settings(max_examples=25)
@given(datasets(), st.integers(0, 9))
def test_each_format_gives_the_same_records_and_the_same_draw(read, dataset, seed):
    draws = []
    for form in ("coco", "yolo", "voc", "labelme", "cvat"):
        shutil.rmtree("written", ignore_errors=True)
        found = read(WRITERS[form](dataset, Path("written")), form=form)
        assert boxes_by_name(found) == boxes_by_name(dataset)
        drawn = draw_shots(found.splits["train"].images, found.classes, 1, seed, all_boxes=False)
        draws.append(boxes_by_name(replace(found, splits={"drawn": Split(Path(), drawn, {})})))
    assert draws == draws[:1] * 5


@pytest.mark.parametrize(
    ("form", "labels", "images"),
    [
        ("coco", "{}/_annotations.coco.json", "{}"),
        ("coco", "annotations/instances_{}2017.json", "{}2017"),
        ("coco", "annotations/instances_{}.json", "images/{}"),
        ("coco", "étiquettes/my {} set.json", "photos d'été/all"),
        ("yolo", "labels/{}", "images/{}"),
        ("yolo", "obj_{}_data", "obj_{}_data"),
        ("yolo", "training_data/{}/boxes", "training_data/{}/pictures"),
        ("voc", "{}", "{}"),
        ("voc", "VOCdevkit/xml", "VOCdevkit/pictures"),
        ("labelme", "{}", "{}"),
        ("cvat", "annotations/{}.xml", "images/{}"),
        ("dota", "{}/labelTxt-v1.0/labelTxt", "{}/images/part1/images"),
    ],
)
def test_a_layout_is_read_whatever_its_folders_are_called(read, shapes, form, labels, images):
    root = WRITERS[form](shapes, Path("test set"), labels, images)
    for path in list(root.rglob("*.*")):
        put(path.with_name(f"._{path.name}"), "\0")
    for junk in (".DS_Store", "__MACOSX/train/a.xml", "README.txt"):
        put(root / junk, "\0")
    assert boxes_by_name(read(root, form=form)) == boxes_by_name(shapes)


@pytest.mark.parametrize("form", WRITERS)
def test_splits_that_number_their_images_alike_never_borrow_each_others(read, shapes, form):
    root = WRITERS[form](shapes, Path("root"), *(("{}",) * 2 if form == "voc" else ()))
    for path in list(root.rglob("t*_?.*")):
        path.rename(path.with_name(path.name.partition("_")[2]))
    for path in [*root.rglob("*.json"), *root.rglob("*.xml")]:
        path.write_text(re.sub("(train|test)_", "", path.read_text()))
    found = boxes_by_name(read(root, form=form))
    assert found["test"]["1"] == boxes_by_name(shapes)["test"]["test_1"]
    next(root.glob("test/**/1.png")).unlink()
    with pytest.raises(UserError, match=r"The image 1(\.png)? of root/.*test.* is missing"):
        read(root, form=form)


@pytest.mark.parametrize("form", sorted(WRITERS.keys() - {"cvat"}))
def test_named_paths_cover_a_layout_whose_names_say_nothing(read, shapes, form):
    root = WRITERS[form](shapes, Path("root"), "{}-labels" + ".json" * (form == "coco"), "{}-pictures")
    for path in list(root.iterdir()):
        path.rename(root / path.name.replace("train", "monday").replace("test", "friday"))
    ending = ".json" * (form == "coco")
    paths = [f"dataset.train=monday-labels{ending}", "dataset.train_images=monday-pictures"]
    assert boxes_by_name(read(root, *paths, f"dataset.test=friday-labels{ending}", form=form)) == boxes_by_name(shapes)
    unlabelled = read(root, *paths, "dataset.test_images=friday-pictures", form=form).splits["test"]
    assert ([image.id for image in unlabelled.images], unlabelled.labelled) == ([1, 2, 3], False)
    with pytest.raises(UserError, match=r"dataset\.val names root/nowhere"):
        read(root, "dataset.val=nowhere", form=form)


@pytest.mark.parametrize("form", ["yolo", "dota", "voc"])
def test_a_split_whose_images_are_all_gone_is_an_error_and_not_a_dataset_without_it(read, shapes, form):
    root = WRITERS[form](shapes, Path("root"), "{}/labels", "{}/images")
    shutil.rmtree(root / "test/images")
    with pytest.raises(UserError, match="3 files cannot be used"):
        read(root, form=form)


def test_a_named_yolo_split_keeps_its_images_without_objects(read, shapes):
    root = as_yolo(shapes, Path("root"))
    (root / "test/labels/test_0.txt").unlink()
    test = read(root, "dataset.test=test/labels", form="yolo").splits["test"]
    assert [len(image.boxes) for image in test.images] == [0, 4, 4]


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_frames_of_many_videos_with_the_same_names_each_find_their_own(read, form):
    images = [Image(n, "", Path("0001.png"), 20 + n, 20, (Box((1, 1, 2 + n, 9), 0),)) for n in range(12)]
    for image in images:
        video = Dataset(Path(), ("a",), {f"video{image.id}": Split(Path(), (image,), {})})
        as_yolo(video, Path("root"), "labels/{}", "images/{}")
    content = layouts.coco_content(images, ["a"])
    for entry in content["images"]:
        entry["file_name"] = f"/data/video{entry['id']}/0001.png"
    tiny.write(Path("root/labels.json"), content)
    found = read("root", form=form).splits["train"].images
    assert sorted((image.width, image.boxes) for image in found) == [(image.width, image.boxes) for image in images]


@pytest.mark.parametrize("form", ["coco", "yolo", "voc"])
def test_a_missing_image_is_not_replaced_by_another_videos_or_by_its_mask(read, shapes, form):
    if form == "voc":
        root = as_voc(shapes, Path("root"))
        shutil.copytree(root / "JPEGImages", root / "SegmentationClass")
        (root / "JPEGImages/train_1.png").unlink()
    else:
        root = WRITERS[form](shapes, Path("root"), "labels/day2/{}.json" if form == "coco" else "{}/l/day2", "{}/day2")
        for path in root.rglob("*.json"):
            path.write_text(re.sub(r"(t\w+_\d\.png)", r"day2/\1", path.read_text()))
        (root / "train/day1").mkdir()
        shutil.move(root / "train/day2/train_1.png", root / "train/day1")
    with pytest.raises(UserError, match=r"train_1.* is missing"):
        read(root, form=form)


def test_a_tools_previews_and_predictions_are_not_the_dataset(read, shapes):
    root = as_yolo(shapes, Path("root"))
    shutil.copytree(root / "train/images", root / "train/labels/preview")
    (root / "runs/detect/predict").mkdir(parents=True)
    shutil.move(root / "test/labels", root / "runs/detect/predict")
    found = read(root, form="yolo")
    assert {image.path.parent.name for _, image in layouts.each(found)} == {"images"}
    assert [(len(split.images), split.labelled) for split in found.splits.values()] == [(8, True), (3, False)]


def test_lists_of_images_are_found_through_the_yaml_path_and_an_absent_split_is_named(read, shapes):
    as_yolo(shapes, Path("root/set"), "labels", "images")
    layouts.write_sets(shapes, Path("root/set"))
    put("root/data.yaml", "path: set\ntrain: train.txt\ntest: test.txt\nval: gone\nnames: [plane, storage-tank]")
    found = read("root", form="yolo")
    assert boxes_by_name(found) == boxes_by_name(shapes)
    assert found.notes == ("data.yaml gives gone for val, which is not in root.",)


def test_a_coco_file_that_is_not_read_is_named_and_one_alone_brings_its_unlisted_images(read, data):
    (data / "annotations/test.json").rename(data / "annotations/eval.json")
    tiny.edit(data / "annotations/eval.json", lambda file: file.update(annotations=[]))
    shutil.copy(data / "test/test_0.png", data / "train")

    def turn(file):
        file["annotations"] = [{**file["annotations"][0], "bbox": [10, 30, 40, 20], "attributes": {"rotation": 90}}]

    tiny.edit(data / "annotations/train.json", turn)
    found = read(data)
    assert found.notes[0].startswith("Not read: annotations/eval.json.")
    assert len(found.splits["train"].images) == 9
    assert [box.xyxy for _, image in layouts.each(found) for box in image.boxes] == [(20, 20, 40, 60)]


def test_two_files_for_one_split_or_two_images_for_one_label_are_not_guessed_between(read, shapes):
    root = as_coco(shapes, Path("coco"))
    put(root / "annotations/captions_train.json", '{"images": []}')
    assert boxes_by_name(read(root)) == boxes_by_name(shapes)
    shutil.copy(root / "annotations/train.json", root / "annotations/train_v2.json")
    with pytest.raises(UserError, match=r"(?s)dataset\.train=FILE.*train\.json.*train_v2\.json"):
        read(root)

    root = as_voc(shapes, Path("voc"))
    shutil.copytree(root / "JPEGImages", root / "SegmentationClass")
    assert {image.path.parent.name for _, image in layouts.each(read(root, form="voc"))} == {"JPEGImages"}
    shutil.copy(root / "JPEGImages/test_0.png", root / "JPEGImages/test_0.jpg")
    with pytest.raises(UserError, match=r"could mean .*test_0\.jpg or .*test_0\.png"):
        read(root, form="voc")


@pytest.mark.parametrize("form", ["yolo", "voc", "dota"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\r", "").replace("\n", "\r\n"),
        lambda text: text.replace("\r", "").replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", " \t\n\n") + "\n\n",
        lambda text: re.sub(r"(?<=\d) (?=\d)", "\t", text),
    ],
    ids=["BOM", "CRLF", "CR", "blank lines", "tabs"],
)
def test_a_file_as_an_editor_saves_it_gives_the_same_records(read, shapes, form, save):
    root = WRITERS[form](shapes, Path("root"))
    for path in [*root.rglob("t*_?.*")]:
        if path.suffix != ".png":
            path.write_bytes(save(path.read_bytes().decode()).encode())
        path.rename(path.with_suffix(path.suffix.upper()))
    assert boxes_by_name(read(root, form=form)) == boxes_by_name(shapes)


@pytest.mark.parametrize(
    "settings",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [plane, storage-tank]",
        "path: /x/set\ntrain: [train/images]\ntest: 'C:\\set\\test\\images'\nnames:\n  1: storage-tank\n  0: plane",
        "train: lists/a.txt\nval: lists/a.txt\ntest:\nnames: [plane, storage-tank]\ndownload: !!python/name:os.system",
        "train: /another/layout/images/train\ntest: test/images\nval: test/images\nnames: [plane, storage-tank]",
    ],
)
def test_a_data_yaml_from_anywhere_gives_the_same_records(read, shapes, settings):
    root = as_yolo(shapes, Path("root"))
    put(root / "data.yaml", settings)
    put(root / "lists/a.txt", "".join(f"./data/train/images/train_{number}.png\n" for number in range(8)))
    assert boxes_by_name(read(root, form="yolo")) == boxes_by_name(shapes)


def test_yolo_polygons_ids_and_an_image_without_a_file(read, shapes):
    root = as_yolo(shapes, Path("root"))
    (root / "test/labels/test_0.txt").unlink()
    PIL.Image.new("RGB", (200, 100)).save(root / "test/images/test_1.png")
    put(root / "test/labels/test_1.txt", "1 0.1 0.5 0.3 0.2 0.25 0.9\n0.0 0.5 0.5 0.2 0.2 0.93")
    test = read(root, form="yolo").splits["test"]
    assert [(image.id, image.name) for image in test.images] == [(n + 1, f"test_{n}.png") for n in range(3)]
    assert test.images[0].boxes == ()
    assert test.images[1].boxes == (Box((20, 20, 60, 90), 1), Box((80, 40, 120, 60), 0))
    assert test.category_ids == {0: 1, 1: 2}


def test_voc_parts_difficult_boxes_and_missing_sizes(read, shapes):
    root = as_voc(shapes, Path("root"))
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>{}</xmax><ymax> 40.5 </ymax></bndbox>"
    part = f"<part><name>wing</name>{box.format(9)}</part>"
    objects = f"<object><name> a </name>{box.format(30)}{part}<difficult>1</difficult></object>"
    put(root / "Annotations/test_0.xml", f"<annotation><size><width>0</width><height/></size>{objects}</annotation>")
    found = read(root, form="voc")
    assert found.classes == ("a", "plane", "storage-tank")
    assert found.splits["test"].images[0].boxes == (Box((1, 2, 30, 40.5), 0, ignore=True),)

    (root / "Annotations/test_1.xml").unlink()
    (root / "ImageSets/Main/train.txt").rename(root / "ImageSets/Main/trainval.txt")
    put(root / "ImageSets/Main/val.txt", "train_0.png")
    found = read(root, form="voc")
    assert {name: len(split.images) for name, split in found.splits.items()} == {"train": 7, "val": 1, "test": 2}
    assert found.notes == ("Left out of test, for lack of a label file: 1 image.",)


def test_roboflows_parent_category_and_label_studios_paths(read, data):
    before = read(data)

    def as_exported(file):
        for category in file["categories"]:
            category["supercategory"] = tiny.CLASSES[0]
        file["categories"].insert(0, {"id": 7, "name": tiny.CLASSES[0], "supercategory": "none"})
        for image in file["images"]:
            image["file_name"] = "..\\..\\label-studio\\media\\upload\\3\\0a1b2c3d-" + image["file_name"].replace(
                "_", "%5F"
            )

    tiny.edit(data / "annotations/test.json", as_exported)
    assert boxes_by_name(read(data)) == boxes_by_name(before)
    assert read(data).classes == before.classes


LAUGHS = "<!DOCTYPE a [<!ENTITY a 'ha'><!ENTITY b '&a;&a;&a;'>]><annotation>&b;</annotation>"


@pytest.mark.parametrize(
    ("form", "content", "said"),
    [
        ("yolo", "0 0,5 0,5 0,1 0,1", "line 1: .* with a point for decimals"),
        ("yolo", "\n0 50 50 10 10", "line 2: .* as if in pixels"),
        ("yolo", "2 .5 .5 .1 .1", "its class is 2, and the names go from 0 to 1"),
        ("yolo", "0 .5 .5 .1", "it has 4 numbers"),
        ("yolo", "0 .5 .5 nan .1", "not all numbers"),
        ("yolo", "0 .5 .5 .1 .1".encode("utf-16"), "not text in UTF-8"),
        ("dota", "1 1 2 1 2 2 1 2 3 0", "ninth value is no class name"),
        ("labelme", '{"shapes": [{"label": "a", "points": [[1, "x"]]}]}', r"not valid LabelMe at shapes\[0\].points"),
        ("labelme", '{"shapes": [', "not valid JSON"),
        ("voc", LAUGHS, "never expanded"),
        ("voc", "<annotation><object>", "not valid XML"),
        ("voc", "<annotation><é/></annotation>".encode("cp1252"), "save it in UTF-8"),
        ("voc", "<annotations/>", "not Pascal VOC"),
        ("voc", "<annotation><object><name>a</name></object></annotation>", "object 1: its box has no <xmin>"),
    ],
)
def test_a_broken_file_is_named_with_its_cause(read, shapes, form, content, said):
    root = WRITERS[form](shapes, Path("root"))
    [path] = [path for path in root.rglob("test_1.*") if path.suffix != ".png"]
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UserError, match=f"^{re.escape(str(path))}.*{said}"):
        read(root, form=form)


@pytest.mark.parametrize("written", WRITERS)
@pytest.mark.parametrize("asked", ["coco", "yolo", "voc", "labelme", "cvat"])
def test_the_wrong_format_gets_the_name_of_the_right_one(read, shapes, written, asked):
    root = WRITERS[written](shapes, Path("root"))
    if written == asked:
        assert read(root, form=asked).splits.keys() == {"train", "test"}
    else:
        with pytest.raises(UserError, match=f"Use dataset={written}"):
            read(root, form=asked)


def test_check_lists_every_missing_or_broken_file_without_torch(shapes):
    root = as_yolo(shapes, Path("root"))
    (root / "train/images/train_1.png").unlink()
    (root / "train/images/train_2.png").write_bytes((root / "train/images/train_2.png").read_bytes()[:200])
    put(root / "test/images/test_0.png", "no image")
    put(root / "test/labels/test_1.txt", "0 1")
    before = sorted(root.rglob("*"))
    command = [sys.executable, "-X", "importtime", "-m", "gipl", "check", "dataset=yolo", "dataset.root=root"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, "Boxes (and images) by class" in ran.stdout) == (1, True)
    assert re.search(r"(?s)4 files cannot be used.*train_1.*test_1\.txt.*test_0\.png.*train_2\.png", ran.stderr)
    assert not re.search(r"\| +torch$|Traceback", ran.stderr, re.MULTILINE)
    assert sorted(root.rglob("*")) == before


def test_check_and_training_report_the_same_repairs(data, checked, plan):
    tiny.edit(data / "annotations/train.json", lambda file: file["annotations"][0].update(bbox=[5, 5, 0, 9]))
    [note] = checked("dataset=coco", f"dataset.root={data}", "shots=2", "shot=image")["notes"]
    assert note == "train: 1 box dropped for having no size."
    assert note in plan().task.notes


def test_nothing_is_written_into_the_data_folder(data, tiny_run, refusal, monkeypatch):
    monkeypatch.chdir(data)
    for command in ("train", "check"):
        assert "where gipl never writes" in refusal(command, *tiny_run(root="."))
    assert not Path("outputs").exists()


def test_input_past_a_limit_is_refused_and_a_loop_of_links_is_not_followed(read, shapes, monkeypatch):
    root = as_voc(shapes, Path("root"))
    (root / "JPEGImages/up").symlink_to("..")
    assert boxes_by_name(read(root, form="voc")) == boxes_by_name(shapes)
    with (root / "Annotations/test_0.xml").open("ab") as file:
        file.truncate(tree.MAX_BYTES[".xml"] + 1)
    with pytest.raises(UserError, match="the limit is 64,000,000"):
        read(root, form="voc")
    root.joinpath(*["deep"] * (tree.MAX_DEPTH + 1)).mkdir(parents=True)
    with pytest.raises(UserError, match="over 16 folders deep"):
        read(root, form="voc")
    monkeypatch.setattr(tree, "MAX_FILES", 5)
    with pytest.raises(UserError, match="over 5 files"):
        read(root, form="voc")
