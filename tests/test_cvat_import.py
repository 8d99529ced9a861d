"""The COCO files that are meant for labelling tools, read by datumaro, on which CVAT's importer is built."""

import re
import shutil
from pathlib import Path

import tiny
from datumaro import Dataset

from gipl.cli import main


def imported(path):
    for folder in ("annotations", "images/default"):
        Path("upload", folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(path, "upload/annotations/instances_default.json")
    dataset = Dataset.import_from("upload", "coco_instances")
    [labels] = dataset.categories().values()
    return sorted(
        (item.id, "" if box.label is None else labels[box.label].name, *(round(side, 2) for side in box.get_bbox()))
        for item in dataset
        for box in item.annotations
    )


def written(path):
    file = tiny.read(path)
    images = {image["id"]: Path(image["file_name"]).stem for image in file["images"]}
    classes = {category["id"]: category["name"] for category in file["categories"]}
    return sorted((images[box["image_id"]], classes[box["category_id"]], *box["bbox"]) for box in file["annotations"])


def test_every_file_for_a_labelling_tool_imports_with_all_its_boxes(train, data):
    run = train("branch=both", "generator.min_images=2")  # on a dataset with text for image ids, and a category 0
    main(["predict", str(run), str(data / "test"), "--out", "found"])
    for path in (run / "support.json", run / "labels/round_1.json", run / "generated.json", "found/predictions.json"):
        assert imported(path) == written(path) != []
        assert all(box["segmentation"] == [] for box in tiny.read(path)["annotations"])  # which CVAT's own fork needs
    support = tiny.read(run / "support.json")
    assert {image["original_id"] for image in support["images"]} < {
        image["id"] for image in tiny.read(data / "annotations/train.json")["images"]
    }
    assert {box["category_id"] for box in tiny.read(run / "predictions.json")} == {0, 40}


def test_ids_that_cvat_takes_stay_as_they_are(train, data):
    for path in data.glob("annotations/*.json"):
        text = path.read_text().replace('id": 0,', 'id": 7,')
        path.write_text(re.sub(r'"t\w+-(\d+)"', r"\1", text))
    support = train("branch=finetune") / "support.json"
    assert [category["id"] for category in tiny.read(support)["categories"]] == [40, 7]
    assert min(image["id"] for image in tiny.read(support)["images"]) >= 2**33
    assert imported(support) == written(support)
