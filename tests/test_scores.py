from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from gipl.data.finder import Finder
from gipl.data.formats import coco
from gipl.data.formats.source import Part, Source
from gipl.data.records import Box, Image
from gipl.data.tree import Tree
from gipl.evaluation.coco_scores import coco_scores
from gipl.evaluation.min_score import choose_min_score


def scene(*boxes):
    return (Image(0, "a", Path("a"), 1000, 1000, boxes),)


def found(box, score=0.9):
    return replace(box, source="pseudo", score=score, ignore=False)


def test_coco100_gives_the_published_figures(shared, tmp_path):
    tiny.write(tmp_path / "test.json", file := tiny.read(shared / "coco100/instances_val2014_100.json"))
    for image in file["images"]:
        (tmp_path / image["file_name"]).touch()
    dataset = coco.read(Source(tree := Tree(tmp_path), [Part(None, tree, Finder(tree))]))
    truth = dataset.splits["test"]
    labels = {id_: label for label, id_ in truth.category_ids.items()}
    boxes = {image.id: [] for image in truth.images}
    for result in tiny.read(shared / "coco100/instances_val2014_fakebbox100_results.json"):
        x, y, width, height = result["bbox"]
        box = Box((x, y, x + width, y + height), labels[result["category_id"]])
        boxes[result["image_id"]].append(found(box, result["score"]))
    predictions = tuple(replace(image, boxes=tuple(boxes[image.id])) for image in truth.images)
    scores = coco_scores(truth.images, predictions, dataset.classes, 100)
    assert (round(scores["AP"], 4), round(scores["AP50"], 4)) == (50.4581, 69.6973)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 2)), min_size=1, max_size=10, unique=True))
def test_perfect_predictions_score_100_and_absent_classes_have_no_score(places):
    truth = [Box((x * 20, 0, x * 20 + 10, 10), label) for x, label in places]
    scores = coco_scores(scene(*truth), scene(*map(found, truth)), "abc", 300)
    assert (scores["AP50"], scores["AP"]) == pytest.approx((100, 100))
    present = {"abc"[label] for _, label in places}
    assert {name for name, values in scores["per_class"].items() if values["AP"] is not None} == present


def test_no_predictions_score_zero():
    assert coco_scores(scene(Box((0, 0, 9, 9), 0)), scene(), "a", 300)["AP50"] == 0


def test_the_cap_is_really_used():
    truth = [Box((n % 20 * 20, n // 20 * 20, n % 20 * 20 + 10, n // 20 * 20 + 10), 0) for n in range(250)]
    scores = [coco_scores(scene(*truth), scene(*map(found, truth)), "a", cap)["AP50"] for cap in (100, 300)]
    assert scores == pytest.approx([40.6, 100], abs=0.1)


def test_a_detection_in_a_crowd_is_neither_a_hit_nor_a_miss():
    real, stray = Box((0, 0, 9, 9), 0), found(Box((110, 110, 120, 120), 0), 0.99)
    crowd = Box((100, 100, 200, 200), 0, ignore=True)
    assert coco_scores(scene(real, crowd), scene(stray, found(real)), "a", 300)["AP50"] == pytest.approx(100)
    assert coco_scores(scene(real), scene(stray, found(real)), "a", 300)["AP50"] == pytest.approx(50)


@pytest.mark.parametrize("scale", [1, 0.03])
def test_the_lowest_score_kept_parts_objects_from_noise_on_any_scale(scale):
    box = Box((0, 0, 9, 9), 0)
    busy, empty = scene(found(box, 0.8 * scale), found(box, 0.5 * scale)), scene(found(box, 0.05 * scale))
    assert 0.05 * scale < choose_min_score(busy * 4 + empty * 6, trained_on=False) < 0.5 * scale
