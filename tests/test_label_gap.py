"""The benchmark's arms, and the measure of pseudo boxes against the boxes that a draw leaves out."""

from pathlib import Path

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from gipl.cli import main
from gipl.data.hidden import hidden_boxes, precision_and_recall
from gipl.data.records import Box, Image, Split


def image(*boxes):
    return Image(1, "a", Path("a"), 1000, 10, boxes)


def box(left, label=0, **more):
    return Box((left, 0, left + 10, 10), label, **more)


def pseudo(left, label=0, **more):
    return box(left, label, source="pseudo", score=0.7, **more)


def test_a_pseudo_box_is_right_once_and_only_in_its_class_and_a_redrawn_given_box_is_not_hidden():
    train = Split(Path("train"), (image(box(0), box(20), box(40), box(60), box(80, 1)),), {})
    hidden = hidden_boxes((image(box(1)),), train)
    assert hidden == ((box(20), box(40), box(60), box(80, 1)),)
    labelled = image(box(1), pseudo(21), pseudo(19), pseudo(40, 1), pseudo(80, 1), pseudo(500), pseudo(60, ignore=True))
    of_the_pool = image(pseudo(0))
    assert precision_and_recall((labelled, of_the_pool), hidden) == {"precision": 40, "recall": 50}
    assert precision_and_recall((image(box(1)),), hidden) == {"precision": None, "recall": 0}
    assert precision_and_recall((labelled,), hidden_boxes((labelled,), None)) == {"precision": None, "recall": None}


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 1)), min_size=1))
def test_the_hidden_boxes_themselves_score_100(rows):
    hidden = (tuple(box(*row) for row in rows),)
    assert precision_and_recall((image(*(pseudo(*row) for row in rows)),), hidden) == {"precision": 100, "recall": 100}


def test_hidden_boxes_change_the_diagnostics_and_nothing_that_is_learned(train, data, tiny_run, capsys):
    def keep_one_each(file):
        file["annotations"] = list({one["image_id"]: one for one in file["annotations"]}.values())

    tiny.write(shots := data / "annotations/2_shot.json", tiny.read(data / "annotations/train.json"))
    tiny.edit(shots, keep_one_each)
    run = train("shot=file")
    [measured] = tiny.read(run / "result.json")["rounds"]
    assert 0 <= measured["recall"] <= 100
    assert "recall against the boxes left out" in capsys.readouterr().out

    tiny.edit(data / "annotations/train.json", keep_one_each)
    main(["train", *tiny_run("shot=file"), "output_dir=again"])
    again = Path("again", run.name)
    assert tiny.read(again / "result.json")["rounds"] == [{**measured, "precision": None, "recall": None}]
    assert (again / "predictions.json").read_bytes() == (run / "predictions.json").read_bytes()


@pytest.mark.parametrize("size", ["shots=1", "shots=4 detector.epochs=300"])
def test_both_fine_tune_arms_can_take_the_steps_of_the_default(plan, size):
    def steps(*overrides):
        return sum(stage.steps for stage in plan("train.steps=null", *size.split(), *overrides).chain)

    assert steps("branch=finetune") != steps()
    for shot in ("instance", "image"):
        assert steps("branch=finetune", f"shot={shot}", "train.equal_steps=true") == steps()


def test_the_paper_has_three_rounds_and_the_default_one_that_is_no_shorter_than_a_fine_tune_on_full_labels(plan):
    def rounds(*overrides):
        last = plan("train.steps=null", *overrides).final
        return last.rounds, last.recipe.steps

    assert [rounds(), rounds("shot=image"), rounds("branch.rounds=2")] == [(1, 100), (1, 200), (2, 100)]
    assert rounds("threshold=paper") == rounds("threshold.score=0.3", "shot=image") == (3, 100)
