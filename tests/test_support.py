import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from gipl.data.records import Box, Image
from gipl.data.shots import draw_shots
from gipl.data.task import Tasks
from gipl.errors import UserError

CLASSES = ("a", "b", "c")
seeds, shots = st.integers(0, 1000), st.integers(1, 6)


@st.composite
def scenes(draw):
    boxes = st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=6)
    return tuple(
        Image(
            n, f"{n}.jpg", Path(f"{n}.jpg"), 99, 99, tuple(Box((x, 0, x + 5, 5), *box) for x, box in enumerate(scene))
        )
        for n, scene in enumerate(draw(st.lists(boxes, max_size=12)))
    )


def objects(images):
    return {(image.name, box) for image in images for box in image.objects}


@given(scenes(), shots, seeds)
def test_each_class_gets_one_box_in_as_many_images_as_asked_or_exist(images, count, seed):
    drawn = draw_shots(images, CLASSES, count, seed, all_boxes=False)
    assert objects(drawn) <= objects(images)
    for label in range(len(CLASSES)):
        names = [name for name, box in objects(drawn) if box.label == label]
        available = {name for name, box in objects(images) if box.label == label}
        assert len(names) == len(set(names)) == min(count, len(available))


@given(scenes(), shots, shots, seeds, st.booleans())
def test_a_smaller_draw_is_inside_a_larger_one(images, count, more, seed, all_boxes):
    smaller, larger = (draw_shots(images, CLASSES, n, seed, all_boxes) for n in (count, count + more))
    assert objects(smaller) <= objects(larger)


@given(scenes(), shots, seeds)
def test_shot_image_is_the_same_images_with_all_their_boxes_and_both_keep_crowds(images, count, seed):
    sparse, full = (draw_shots(images, CLASSES, count, seed, all_boxes) for all_boxes in (False, True))
    assert full == tuple(images[image.id] for image in sparse)
    assert all(box in a.boxes for a, b in zip(sparse, full, strict=True) for box in b.boxes if box.ignore)


@given(scenes(), shots, seeds)
def test_ids_and_folders_do_not_move_the_draw(images, count, seed):
    moved = tuple(replace(image, id=f"x{-image.id}", path=Path("elsewhere") / image.name) for image in images)
    assert objects(draw_shots(moved, CLASSES, count, seed, False)) == objects(
        draw_shots(images, CLASSES, count, seed, False)
    )


def test_another_seed_draws_another_support_set(plan):
    assert len({plan(f"seed={seed}").task.support.images for seed in range(4)}) == 4


def test_a_draw_says_how_many_boxes_it_leaves_out(plan):
    assert "This draw leaves out 12 labelled boxes of its images. shot=image keeps them." in plan().task.notes
    assert plan("shot=image").task.notes == ()


def test_all_shots_are_every_box_of_every_labelled_image(plan, data):
    tiny.edit(data / "annotations/train.json", lambda file: file.update(annotations=file["annotations"][4:]))
    task = (planned := plan("shots=all", "dataset.complete=none")).task
    assert [len(image.objects) for image in task.support.images] == [4] * 7
    assert planned.notes[1].startswith("1 train image: unlabelled, since they have no box")


def test_too_few_images_are_used_and_named(plan):
    assert any("red_square (8), blue disc (8)" in note for note in plan("shots=9").task.notes)


def test_shot_file_reads_the_challenges_file(plan, shared):
    support = plan("shot=file", "shots=5", root=shared / "cars").task.support.images
    file = tiny.read(shared / "cars/annotations/5_shot.json")
    expected = {(a["image_id"], a["bbox"][0], a["bbox"][1]) for a in file["annotations"]}
    assert {(image.id, *box.xyxy[:2]) for image in support for box in image.boxes} == expected
    with pytest.raises(UserError, match=r"10_shot\.json, 1_shot\.json, 5_shot\.json"):
        plan("shot=file", "shots=3", root=shared / "cars")


def test_the_same_image_in_support_and_test_is_an_error(plan, data):
    shutil.copy(data / "train/train_0.png", data / "test/test_0.png")
    tiny.edit(data / "annotations/test.json", lambda file: file["images"][0].update(width=0))
    with pytest.raises(UserError, match=r"train_0\.png and .*test_0\.png"):
        plan("shots=all")


def test_the_rest_of_train_holds_no_support_image(plan):
    task = plan("eval.split=rest").task
    names = [image.name for image in (*task.support.images, *task.scored.images)]
    assert sorted(names) == [f"train_{number}.png" for number in range(8)]


def test_the_cap_grows_with_the_most_crowded_image(plan, data):
    assert plan().task.max_detections == 300
    crowd = [{"image_id": "test-8589934592", "category_id": 0, "bbox": [n % 40, n // 40, 3, 3]} for n in range(500)]
    tiny.edit(data / "annotations/test.json", lambda file: file["annotations"].extend(crowd))
    assert plan().task.max_detections == 800


def test_the_demo_gives_one_box_in_each_crowded_image(config):
    task = Tasks().load(config())
    assert [len(image.objects) for image in task.support.images] == [1] * 15
    assert min(len(image.objects) for image in task.scored.images) > 20
    assert sorted(task.digests.values()) == sorted(Tasks().load(config("output_dir=other")).digests.values())
