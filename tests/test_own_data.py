"""One folder, partly labelled, with no splits."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from layouts import as_coco, as_voc, as_yolo

from gipl.training.module import DetectorModule


@pytest.fixture(params=["yolo", "voc"])
def folder(request, read, data):
    """Eleven images, of which eight have a label file."""
    write = {"yolo": as_yolo, "voc": as_voc}[request.param]
    root = write(read(data), Path("mine"), "{0:.0}", "{0:.0}")
    shutil.rmtree(root / "ImageSets", ignore_errors=True)
    for path in root.glob("test_?.[tx]*"):
        path.unlink()
    return [f"dataset={request.param}", "dataset.root=mine", "shots=all"]


def test_it_trains_on_the_labelled_images_and_predicts_on_all(train, folder, capsys):
    run = train(*folder, "branch=finetune")
    result = tiny.read(run / "result.json")
    assert (result["metrics"], result["data"]["support_images"]) == (None, 8)
    assert {box["image_id"] for box in tiny.read(run / "predictions.json")} == set(range(1, 12))
    assert "there is no score" in capsys.readouterr().out


def test_a_hold_out_is_labelled_apart_from_the_support_set_and_the_same_for_every_seed(plan, folder):
    first, second, other = (
        plan(*folder, "dataset.holdout=0.25", seed).task for seed in ("seed=0", "seed=1", "dataset.holdout_seed=1")
    )
    assert first.scored == second.scored != other.scored
    assert [len(image.objects) for image in first.scored.images] == [4, 4]
    assert len({image.path for image in (*first.support.images, *first.scored.images)}) == 8 == len(first.digests)


def test_the_pool_holds_nothing_that_is_trained_or_scored_on(plan, folder):
    for pool in ("rest", "."):
        task = plan(*folder, "dataset.holdout=0.25", f"dataset.unlabelled={pool}").task
        assert [(image.path.stem, image.boxes) for image in task.pool] == [(f"test_{n}", ()) for n in range(3)]
        assert len({image.id for image in task.labelled_in_rounds}) == 9
    assert len(plan(*folder, "dataset.unlabelled=rest", "dataset.max_unlabelled=2").task.pool) == 2


def test_the_rounds_learn_from_the_pool_but_never_from_its_hidden_boxes(train, data, monkeypatch):
    step, seen = DetectorModule.training_step, set()

    def noting(self, batch):
        seen.update(example.pixels.numpy().tobytes() for example in batch.examples)
        return step(self, batch)

    monkeypatch.setattr(DetectorModule, "training_step", noting)
    file = tiny.read(data / "annotations/train.json")
    tiny.write(data / "annotations/2_shot.json", {**file, "annotations": file["annotations"][:8:4]})
    settings = ("shot=file", "dataset.unlabelled=rest", "threshold.score=0.001", "train.steps=4", "detector.flips=[]")
    run = train(*settings, "lora.rank=2")
    assert len(seen) == 8
    labels = tiny.read(run / "labels/round_3.json")
    assert len({box["image_id"] for box in labels["annotations"] if box["source"] == "pseudo"}) == 8
    assert tiny.read(run / "result.json")["data"]["pseudo_labelled"] == "support and pool"

    tiny.edit(data / "annotations/train.json", lambda file: file.update(annotations=file["annotations"][:9]))
    assert tiny.read(train(*settings, "lora.rank=2") / "predictions.json") == tiny.read(run / "predictions.json")
    assert train("shot=file", "dataset.unlabelled=rest").name != train("shot=file").name


def test_labelled_val_is_scored_before_unlabelled_test(read, data, plan):
    shapes = read(data)
    train, test = shapes.splits["train"], shapes.splits["test"]
    bare = replace(test, images=tuple(replace(image, boxes=()) for image in test.images))
    splits = {"train": replace(train, images=train.images[2:]), "val": replace(train, images=train.images[:2])}
    task = plan(root=as_coco(replace(shapes, splits={**splits, "test": bare}), Path("root"))).task
    assert (task.scored_name, len(task.scored.images)) == ("val", 2)
    assert "the scores are on val" in task.notes[0]


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("dataset.unlabelled=test", "no image besides those that are trained or scored on"),
        ("dataset.unlabelled=nowhere", "not a folder"),
        ("dataset.unlabelled=rest branch=finetune", "no effect"),
        ("dataset.holdout_seed=3", "no effect"),
        ("dataset.holdout=1", "less than 1"),
    ],
)
def test_a_wrong_pool_or_hold_out_gets_one_message(tiny_run, refusal, overrides, said):
    assert said in refusal("train", *tiny_run(*overrides.split()))
