from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from gipl.cli import main
from gipl.data.clean import clean_boxes
from gipl.data.formats import dota
from gipl.data.images import load_image
from gipl.data.records import Box, Image
from gipl.data.tiles import MIN_VISIBLE, Tiling, cut, merge, windows
from gipl.evaluation.coco_scores import coco_scores
from gipl.training.module import DetectorModule


def scene(width, height, boxes):
    return Image(1, "a", Path("a"), width, height, tuple(boxes))


def perfect(image, tiling):
    """What a detector would find that sees every part of an object, however small, and is surest of the slivers."""
    grid = windows(image, tiling)
    return [
        (tile.window, [replace(box, ignore=False, source="pseudo", score=0.9 if box.ignore else 0.8) for box in boxes])
        for tile in cut(image, tiling, Path())
        if tile.window in grid
        for boxes in [tile.image.boxes]
    ]


@st.composite
def scenes(draw, largest=None):
    tiling = Tiling(size=draw(st.integers(60, 100)), overlap=draw(st.integers(10, 30)))
    width, height = draw(st.integers(40, 260)), draw(st.integers(40, 260))
    sides = st.integers(2, largest or tiling.overlap - 1)
    drawn = draw(st.lists(st.tuples(st.integers(0, width - 2), st.integers(0, height - 2), sides, sides), min_size=1))
    boxes = {Box((x, y, min(x + w, width), min(y + h, height)), (x + y) % 2) for x, y, w, h in drawn}
    return scene(width, height, sorted(boxes, key=lambda box: box.xyxy)), tiling


@given(scenes())
def test_perfect_tiles_merge_into_a_perfect_score(drawn):
    image, tiling = drawn
    found = merge(image, perfect(image, tiling))
    assert sorted((box.xyxy, box.label) for box in found) == [(box.xyxy, box.label) for box in image.boxes]
    assert coco_scores((image,), (replace(image, boxes=found),), "ab", 300)["AP"] == pytest.approx(100)


@pytest.mark.parametrize(("size", "overlap"), [(1024, 200), (512, 102), (256, 100), (200, 90)])
def test_the_crowded_ships_of_dota_all_survive_the_merge(shared, size, overlap):
    objects = dota.parse(shared / "formats/dota/labelTxt/P0706.txt").objects
    image = scene(*PIL.Image.open(shared / "formats/dota/images/P0706.png").size, [Box(o.corners, 0) for o in objects])
    image = clean_boxes(image, Counter())
    small = [box for box in image.boxes if max(np.subtract(box.xyxy[2:], box.xyxy[:2])) < overlap]
    assert len(small) > 520
    image = replace(image, boxes=tuple(small))
    found = merge(image, perfect(image, Tiling(size=size, overlap=overlap)))
    assert len(found) == len(small)
    assert coco_scores((image,), (replace(image, boxes=found),), "a", 900)["AP"] == pytest.approx(100)


def test_the_pieces_of_an_object_larger_than_a_tile_are_joined():
    image, tiling = scene(300, 300, [Box((20, 30, 270, 150), 0)]), Tiling(size=100, overlap=20)
    assert [box.xyxy for box in merge(image, perfect(image, tiling))] == [(20, 30, 270, 150)]


def test_a_poor_whole_box_does_not_replace_a_good_cut_one_and_a_stray_sliver_goes():
    def found(corners, score):
        return Box(corners, 0, source="pseudo", score=score)

    left = [found((30, 10, 100, 40), 0.9), found((95, 60, 100, 70), 0.8)]
    merged = merge(scene(160, 100, []), [((0, 0, 100, 100), left), ((60, 0, 160, 100), [found((5, 10, 38, 40), 0.1)])])
    assert merged == (found((30, 10, 100, 40), 0.9),)


@given(scenes(largest=150))
def test_every_object_is_taught_somewhere_and_no_part_of_one_is_background(drawn):
    image, tiling = drawn
    tiles = cut(image, tiling, Path())
    for box in image.boxes:
        shares = []
        for tile in tiles:
            part = np.clip(np.subtract(box.xyxy, tile.window[:2] * 2), 0, (tile.image.width, tile.image.height) * 2)
            shares.append(np.prod(part[2:] - part[:2]) / np.prod(np.subtract(box.xyxy[2:], box.xyxy[:2])))
            assert not shares[-1] or Box(tuple(part), box.label, bool(shares[-1] < MIN_VISIBLE)) in tile.image.boxes
        assert max(shares) >= MIN_VISIBLE


def test_a_tiled_run_learns_from_tiles_and_answers_in_whole_image_pixels(train, data, monkeypatch):
    decoded, seen, step = [], [], DetectorModule.training_step
    monkeypatch.setattr(
        DetectorModule, "training_step", lambda self, batch: seen.extend(batch.examples) or step(self, batch)
    )
    for module in ("gipl.data.tiles", "gipl.inference.detect"):
        monkeypatch.setattr(f"{module}.load_image", lambda image: decoded.append(image.path) or load_image(image))
    run = train("dataset.tile=64", "shot=image", "branch=finetune", "train.steps=80", "detector.lr=3e-3")
    assert len(decoded) == len(set(decoded)) == 11  # 4 to train on, 3 to score, and 4 for the threshold
    for example in seen[:20]:  # the boxes lie on the shapes, whose green is 0, and not on the ground
        for left, top, right, bottom in (64 * example.boxes).tolist():
            assert example.pixels[1, int(top + bottom) // 2, int(left + right) // 2] < 10
    predictions = tiny.read(run / "predictions.json")
    assert max(box["bbox"][1] + box["bbox"][3] for box in predictions) > 80
    assert tiny.read(run / "result.json")["metrics"]["AP50"] > 5

    main(["predict", str(run), str(data / "test"), "--out", "found", "--min-score", "0"])
    assert [box["bbox"] for box in tiny.read("found/predictions.json")["annotations"]] == [
        p["bbox"] for p in predictions
    ]


@pytest.mark.parametrize("threshold", ["threshold=auto", "threshold.score=0.001"])
def test_the_rounds_label_tiles_and_export_whole_images(train, detector, threshold):
    run = train("dataset.tile=64", threshold, "branch.rounds=2", "lora.rank=2", detector=detector)
    labels, support = tiny.read(run / "labels/round_2.json"), tiny.read(run / "support.json")
    assert labels["images"] == support["images"]
    assert [box["bbox"] for box in labels["annotations"] if box["source"] == "given"] == [
        box["bbox"] for box in support["annotations"]
    ]
    pseudo = [box for box in labels["annotations"] if box["source"] == "pseudo"]
    assert len(pseudo) == tiny.read(run / "result.json")["rounds"][1]["pseudo_boxes"]
    assert threshold == "threshold=auto" or max(box["bbox"][1] + box["bbox"][3] for box in pseudo) > 64


def test_too_many_tiles_or_too_much_overlap_are_refused(data, tiny_run, refusal):
    assert "over half" in refusal("train", *tiny_run("dataset.tile=64", "dataset.tile_overlap=40"))
    PIL.Image.new("1", (4000, 4000)).save(data / "test/test_0.png")
    tiny.edit(data / "annotations/test.json", lambda file: file["images"][0].update(width=0))
    assert "over 10,000 tiles" in refusal("train", *tiny_run("dataset.tile=32"))
