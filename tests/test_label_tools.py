"""Label files as real tools and converters write them."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tiny
from layouts import as_voc, put
from pycocotools import mask

from gipl.errors import UserError

BOX, POLE = (16, 16, 48, 32), (43, 12, 53, 52)
YOLO_BOX = "0 0.333333 0.375 0.333333 0.25"
CORNERS = [16, 16, 48, 16, 48, 32, 16, 32]


@pytest.fixture(autouse=True)
def _an_image():
    Path("root").mkdir()
    PIL.Image.new("RGB", (96, 64), "green").save("root/a.png")


@pytest.fixture
def boxes(read):
    """Those of the train split, each as its class and corners."""

    def found(form, *overrides):
        dataset = read("root", *overrides, form=form)
        return [(dataset.classes[box.label], *box.xyxy) for i in dataset.splits["train"].images for box in i.boxes]

    return found


def write_coco(*annotations, categories=("roof",), name="annotations"):
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 96, "height": 64}],
        "categories": [{"id": number, "name": name} for number, name in enumerate(categories)],
        "annotations": [{"image_id": 1, "category_id": len(categories) - 1, **one} for one in annotations],
    }
    tiny.write(Path(f"root/{name}.json"), content)


@pytest.mark.parametrize(
    "inside",
    [
        "<bndbox><xmin>28</xmin><ymin>27</ymin><xmax>68</xmax><ymax>37</ymax></bndbox><attributes><attribute>"
        "<name>occluded</name><value>1</value></attribute><attribute><name>rotation</name><value>90.0</value>"
        "</attribute></attributes>",
        "<robndbox><cx>48</cx><cy>32</cy><w>40</w><h>10</h><angle>1.570796</angle></robndbox>",
    ],
    ids=["CVAT", "roLabelImg"],
)
def test_a_rotated_voc_box_is_the_upright_one_around_it(boxes, inside):
    put("root/a.xml", f"<annotation><object><name>pole</name>{inside}</object></annotation>")
    assert boxes("voc") == [("pole", *POLE)]


def run_lengths():
    filled = np.zeros((64, 96), np.uint8, order="F")
    filled[16:32, 16:48] = 1
    return {"size": [64, 96], "counts": mask.encode(filled)["counts"].decode()}


@pytest.mark.parametrize(
    "annotation",
    [
        {"segmentation": [CORNERS]},
        {"segmentation": [[16, 16, 20, 16, 20, 20], [40, 30, 48, 30, 48, 32]], "bbox": []},
        {"segmentation": CORNERS, "bbox": None},
        {"segmentation": run_lengths(), "bbox": [0, 0, 0, 0]},
        {"segmentation": {"size": [64, 96], "counts": [16 * 64 + 16, *[16, 48] * 31, 16, 48 * 64 + 32]}},
    ],
)
def test_a_coco_outline_without_a_bbox_gives_its_box(boxes, annotation):
    write_coco(annotation)
    assert boxes("coco") == [("roof", *BOX)]


@pytest.mark.parametrize("segmentation", [None, [], [[1, 2, 3]], {"counts": 5}, "text", [["a", "b"]]])
def test_a_coco_annotation_with_neither_is_named(boxes, segmentation):
    write_coco({"segmentation": segmentation})
    with pytest.raises(UserError, match=r"annotations\[0\] has no bbox, nor a valid polygon"):
        boxes("coco")


@pytest.mark.parametrize("name", ["Background", "__background__", "N/A"])
def test_a_placeholder_without_a_box_is_no_class(read, name):
    write_coco({"bbox": [16, 16, 32, 16]}, categories=(name, "roof"))
    found = read("root")
    assert (found.classes, found.splits["train"].category_ids) == (("roof",), {0: 1})
    assert [box.label for box in found.splits["train"].images[0].boxes] == [0]
    write_coco({"bbox": [16, 16, 32, 16]}, categories=("roof", name))
    assert read("root").classes == ("roof", name)


def test_boxes_in_fractions_of_the_image_are_refused(boxes):
    write_coco({"bbox": [0.17, 0.25, 0.33, 0.25]})
    fractions = "<xmin>0.17</xmin><ymin>0.25</ymin><xmax>0.5</xmax><ymax>0.5</ymax>"
    put("root/a.xml", f"<annotation><object><name>a</name><bndbox>{fractions}</bndbox></object></annotation>")
    for form in ("coco", "voc"):
        with pytest.raises(UserError, match="fractions of the image"):
            boxes(form)


def test_a_box_before_the_images_corner_is_dropped_and_not_taken_for_fractions(boxes):
    write_coco({"bbox": [-30.5, -20.5, 10, 10]})
    assert boxes("coco") == []


def test_coco_boxes_written_as_corners_are_refused(boxes):
    write_coco(*({"bbox": [x, 30, x + 20, 50]} for x in (10, 50, 60, 70)))
    with pytest.raises(UserError, match="x1, y1, x2, y2"):
        boxes("coco")


@pytest.mark.parametrize("spelling", ["Red_square", "RED SQUARE"])
def test_a_class_that_another_file_spells_otherwise_is_one_class(read, data, spelling):
    tiny.edit(data / "annotations/test.json", lambda file: file["categories"][0].update(name=spelling))
    found = read(data)
    assert (list(found.classes), found.splits["test"].category_ids) == (tiny.CLASSES, {0: 40, 1: 0})
    assert found.notes == (f"The names red_square and {spelling} are read as one class, red_square.",)


def test_a_slip_in_one_voc_file_joins_the_usual_spelling(read, data):
    path = as_voc(read(data), Path("voc")) / "Annotations/test_0.xml"
    path.write_text(path.read_text().replace("red_square", "Red_square"))
    assert read("voc", form="voc").classes == ("blue disc", "red_square")


def test_names_that_one_file_lists_side_by_side_stay_apart(read):
    write_coco({"bbox": [16, 16, 32, 16]}, categories=("ab", "AB"))
    assert read("root").classes == ("ab", "AB")
    shutil.copy("root/a.png", "root/b.png")
    for stem, name in ("aa", "bA"):  # and so do single letters, though each image shows one
        box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
        put(f"root/{stem}.xml", f"<annotation><object><name>{name}</name>{box}</object></annotation>")
    assert read("root", form="voc").classes == ("A", "a")


@pytest.mark.parametrize(
    "line",
    [
        "0 0.166667 0.25 0.5 0.25 0.5 0.5 0.166667 0.5 0.91",
        f"{YOLO_BOX} 0.25 0.3 2 0.4 0.45 2",
        f"{YOLO_BOX} 0.25 0.3 1 0 0 0",
        f"{YOLO_BOX} 0.25 0.3 2 0.88",
        YOLO_BOX + " 0.25 0.3 0.97" * 17,
    ],
    ids=["polygon and confidence", "pose", "occluded pose", "pose and confidence", "predicted pose"],
)
def test_a_yolo_line_with_more_than_a_box_gives_the_box(boxes, line):
    put("root/classes.txt", "roof")
    put("root/a.txt", line)
    assert boxes("yolo") == [("roof", *BOX)]


def test_a_yolo_polygon_along_the_edge_is_no_pose(boxes):
    put("root/classes.txt", "roof")
    put("root/a.txt", "0 0.5 0.5 0.75 0.25 0.875 0.125 1 0.5 0.75 1")
    assert boxes("yolo") == [("roof", 48, 8, 96, 64)]


def test_yolo_names_may_be_in_labels_txt(boxes):
    put("root/labels.txt", "roof")
    put("root/a.txt", YOLO_BOX)
    assert boxes("yolo") == [("roof", *BOX)]


def test_images_of_every_format_are_paired_and_a_converted_photo_counts_once(read):
    put("root/classes.txt", "roof")
    for name in ("b.jfif", "c.avif", "d.gif"):
        PIL.Image.open("root/a.png").save(f"root/{name}")
    for name in ("a.heic", "e.HEIC"):
        shutil.copy(Path(__file__).parent / "samples/turned.heic", f"root/{name}")
    for stem in "abcde":
        put(f"root/{stem}.txt", YOLO_BOX)
    found = [(image.name, len(image.boxes)) for image in read("root", form="yolo").splits["train"].images]
    assert found == [("a.png", 1), ("b.jfif", 1), ("c.avif", 1), ("d.gif", 1), ("e.HEIC", 1)]
    Path("root/d.gif").rename("root/d.dng")
    with pytest.raises(UserError, match=r"d\.dng is in an image format that is not read"):
        read("root", form="yolo")


def test_the_root_chooses_among_yolo_yaml_files(checked, refusal):
    for folder in ("val", "roofs"):
        put(f"root/{folder}/b.txt", YOLO_BOX)
        PIL.Image.new("RGB", (96, 64)).save(f"root/{folder}/b.png")
    put("root/data.yaml", "train: roofs\nnames: [roof]")
    put("root/doors.yaml", "train: val\nnames: [door]")
    assert "dataset.root=root/data.yaml" in refusal("check", "dataset=yolo", "dataset.root=root")
    for file, name, folder in (("data", "roof", "roofs"), ("doors", "door", "val")):
        found = checked("dataset=yolo", f"dataset.root=root/{file}.yaml")
        assert (found["classes"], list(found["splits"])) == ([name], ["train"])
        assert found["splits"]["train"]["labels"] == f"root/{folder}"


def test_dota_rows_may_have_the_users_own_classes(read, boxes):
    put("root/a.txt", "16 16 48 16 48 32 16 32 roof 0\n1 1 9 1 9 9 1 9 Ship\n2 2 9 2 9 9 2 9 solar panel 0")
    assert [box[0] for box in boxes("dota")] == ["Ship", "solar panel", "roof"]
    assert read("root", form="dota").notes[0].startswith("DOTA has no class roof, solar panel,")
    put("root/data.yaml", "names: [solar panel, roof, Ship, door]")
    assert read("root", form="dota").classes == ("solar panel", "roof", "Ship", "door")
    with pytest.raises(UserError, match=r"'roof' is no class of DOTA 1\.5"):
        boxes("dota", "dataset.version=1.5")


@pytest.mark.parametrize(
    "shapes",
    [
        [("rectangle", [48, 32, 16, 16])],
        [("rectangle", CORNERS)],
        [("rotation", [16, 24, 32, 16, 48, 24, 32, 32])],
        [(None, CORNERS)],
        [("polygon", [16, 16, 20, 16, 20, 20]), ("polygon", [40, 30, 48, 30, 48, 32])],
        [("linestrip", [16, 16, 30, 32, 48, 20]), ("point", [90, 60])],
    ],
    ids=["rectangle", "X-AnyLabeling", "rotation", "old polygon", "two parts", "line and point"],
)
def test_each_labelme_shape_gives_its_box(boxes, shapes):
    entries = [
        {"label": "roof", "shape_type": kind, "points": np.reshape(points, (-1, 2)).tolist(), "group_id": 1}
        for kind, points in shapes
    ]
    tiny.write(Path("root/a.json"), {"shapes": entries, "imagePath": "before it was renamed.png"})
    assert boxes("labelme") == [("roof", *BOX)]


def test_a_labelme_file_of_another_name_finds_its_image_and_points_are_counted(read, boxes):
    circle = {"label": "pool", "shape_type": "circle", "points": [[40, 30], [43, 34]]}
    point = {"label": "tip", "shape_type": "point", "points": [[1, 1]]}
    tiny.write(Path("root/json/first.json"), {"shapes": [circle, point], "imagePath": "..\\a.png"})
    assert boxes("labelme") == [("pool", 35, 25, 45, 35)]
    assert read("root", form="labelme").notes == ("Labels that are not read, since they outline no object: 1 point.",)


@pytest.mark.parametrize(
    ("shape", "corners"),
    [
        ('box xtl="16" ytl="16" xbr="48" ybr="32"', BOX),
        ('box xtl="28" ytl="27" xbr="68" ybr="37" rotation="90"', POLE),
        ('ellipse cx="48" cy="32" rx="20" ry="5" rotation="90"', POLE),
        ('polygon points="16,16;48,20;30,32"', BOX),
        ('mask rle="0, 512" left="16" top="16" width="32" height="16"', BOX),
    ],
)
def test_each_cvat_shape_gives_its_box(boxes, shape, corners):
    image = f'<image id="0" name="a.png" width="96" height="64"><{shape} label="roof"/><tag label="day"/></image>'
    put("root/annotations.xml", f"<annotations>{image}</annotations>")
    assert boxes("cvat") == [("roof", *corners)]


def test_a_cvat_project_has_its_subsets_as_splits(read):
    images = ""
    for left, subset in enumerate(("Train", "Validation"), start=1):
        Path(f"root/images/{subset}").mkdir(parents=True)
        shutil.copy("root/a.png", f"root/images/{subset}")
        images += f'<image name="a.png" subset="{subset}"><box label="b" xtl="{left}" ytl="1" xbr="9" ybr="9"/></image>'
    labels = "<labels><label><name>z</name></label><label><name>b</name></label></labels>"
    put("root/annotations.xml", f"<annotations><meta><project>{labels}</project></meta>{images}</annotations>")
    found = read("root", form="cvat")
    firsts = {name: (i.path.parent.name, i.boxes[0].xyxy[0]) for name, s in found.splits.items() for i in s.images}
    assert (found.classes, firsts) == (("z", "b"), {"train": ("Train", 1), "val": ("Validation", 2)})


def test_a_cvat_video_has_a_box_in_each_frame_that_its_track_is_in(boxes):
    Path("root/a.png").rename("root/frame_000007.PNG")
    box = '<box frame="{}" outside="{}" xtl="16" ytl="16" xbr="48" ybr="32"/>'
    track = f'<track id="0" label="roof">{box.format(7, 0)}{box.format(8, 1)}</track>'
    put("root/annotations.xml", f"<annotations>{track}</annotations>")
    assert boxes("cvat") == [("roof", *BOX)]


@pytest.mark.parametrize("form", ["coco", "yolo", "labelme"])
@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("_annotations.createml.json", '[{"image": "a.png", "annotations": [{"coordinates": {}}]}]', "CreateML"),
        ("_annotations.csv", "filename,class,xmin,ymin,xmax,ymax\na.png,roof,16,16,48,32", "CSV"),
        ("project-1.json", '[{"annotations": [{"result": [{"type": "rectanglelabels"}]}]}]', "Label Studio"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_what_to_export(refusal, form, file, content, said):
    put(f"root/{file}", content)
    message = refusal("check", f"dataset={form}", "dataset.root=root")
    assert all(words in message for words in (said, file, "Export the labels as COCO"))


@pytest.mark.parametrize("root", ["root", "root/export.zip"])
def test_an_archive_must_be_unpacked(refusal, root):
    zipfile.ZipFile("root/export.zip", "w").close()
    assert "export.zip is an archive" in refusal("check", "dataset=coco", f"dataset.root={root}")


def test_an_archive_beside_a_broken_label_file_is_not_blamed(refusal):
    zipfile.ZipFile("root/export.zip", "w").close()
    put("root/annotations.json", '{"images": [')
    assert refusal("check", "dataset=coco", "dataset.root=root").startswith("Error: root/annotations.json is not valid")
