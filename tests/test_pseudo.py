from dataclasses import replace
from pathlib import Path

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from gipl.config.method import Calibration
from gipl.data.records import Box, Image
from gipl.inference.views import View
from gipl.nn.set_loss import set_loss
from gipl.nn.tensors import Candidates, Example, corners_of
from gipl.pseudo.base import Round
from gipl.pseudo.labellers import Calibrated, FixedThreshold
from gipl.pseudo.proposals import propose
from gipl.pseudo.selection import accept_or_ignore, accept_thresholds, algorithm_1, trust_full_labels
from gipl.training.module import DetectorModule

GIVEN = Box((0, 0, 10, 10), 0)
IMAGE = Image(1, "a", Path("a"), 1000, 100, (GIVEN,))


def candidates(*rows):
    """Each row is a left edge, a width and a score per class."""
    boxes = torch.tensor([[left, 0, left + width, 10] for left, width, *_ in rows], dtype=torch.float32)
    return Candidates(boxes, torch.tensor([row[2:] for row in rows]), torch.zeros(len(rows), 1))


def added(boxes):
    return [(box.xyxy[0], box.label, box.ignore) for box in boxes]


def test_algorithm_1_thresholds_suppresses_by_class_and_never_labels_a_given_object_twice():
    found = candidates((1, 10, 0.99, 0.9), (20, 10, 0.9, 0.0), (21, 10, 0.8, 0.7), (40, 10, 0.59, 0.0))
    assert added(algorithm_1(IMAGE, found, 0.6, 0.5, 0.5)) == [(20, 0, False), (21, 1, False)]


def test_no_pseudo_box_is_made_inside_a_crowd():
    crowded = replace(IMAGE, boxes=(GIVEN, Box((100, 0, 300, 50), 0, ignore=True)))
    assert added(algorithm_1(crowded, candidates((120, 10, 0.9), (400, 10, 0.9)), 0.6, 0.5, 0.5)) == [(400, 0, False)]


def test_a_probability_makes_a_box_a_region_or_nothing_and_doubt_adds_up_over_classes():
    found = candidates((20, 10, 0.7, 0.2), (40, 10, 0.04, 0.08), (60, 10, 0.05, 0.01), (1, 10, 0.9, 0))
    assert added(accept_or_ignore(IMAGE, found, torch.tensor([0.6, 0.6]), Calibration(ignore_threshold=0.1))) == [
        (20, 0, False),
        (40, 1, True),
    ]


def test_the_threshold_is_lowered_only_for_a_class_with_many_likely_objects_and_no_sure_one():
    sure, untypical, absent, noise = [0.9] * 8, [0.5, 0.45] + [0.4] * 6, [0.5] + [0.01] * 7, [0.15] * 8
    found = torch.tensor([sure, untypical, absent, noise]).T
    assert accept_thresholds(found, Calibration()).tolist() == pytest.approx([0.6, 0.45, 0.6, 0.2])
    assert accept_thresholds(found[:0], Calibration()).tolist() == pytest.approx([0.6] * 4)


ROWS = st.lists(st.tuples(st.integers(0, 60), st.integers(1, 30), st.floats(0, 1), st.floats(0, 1)), min_size=1)


class Sees:
    """Stands in for a detector that finds the same in every image and view."""

    views = (View(),)

    def __init__(self, found):
        self.found = found

    def each(self, images, views):
        return ([self.found] * len(views) for _ in images)


def label(found, memory, shots=5):
    """The first image's pseudo boxes."""
    return Calibrated().label((IMAGE,) * shots, Sees(found), Round(1, shots, "", memory))[0]


@given(ROWS)
def test_pseudo_boxes_never_overlap_nor_name_a_class_without_one(rows):
    memory = []
    for _ in range(2):
        boxes = label(candidates(*rows), memory, shots=1)
        assert all(0 < box.score <= 1 and box.label == 0 for box in boxes)
        assert box_iou(*[corners_of((GIVEN, *boxes))] * 2).triu(1).max() <= 0.51  # as rounded


def test_only_a_class_that_is_labelled_more_fully_than_once_an_image_is_left_alone():
    found = tuple(Box((20, 0, 29, 9), label, source="pseudo", score=0.7) for label in (0, 0, 1, 1))
    full, sparse = [GIVEN] * 3, [replace(GIVEN, label=1)]
    assert trust_full_labels((replace(IMAGE, boxes=(*full, *sparse)),), [found]) == [found[2:]]
    assert trust_full_labels((IMAGE,) * 3, [(), (), found[:1]]) == [(), (), found[:1]]


def test_the_views_vote_on_a_proposals_place_and_score_and_a_given_object_gets_none():
    views = [candidates((0, 10, 0.9), (20, 10, 0.8), (60, 10, 0.8)), candidates((22, 10, 0.8), (66, 10, 0.2))]
    found = propose(IMAGE, views, Calibration())
    assert found.boxes[:, 0].tolist() == pytest.approx([21, 60])
    assert found.logits.sigmoid()[:, 0].tolist() == pytest.approx([0.8, 0.5])


@pytest.mark.parametrize("scale", [1, 1e-3])
def test_objects_are_told_from_groups_odd_sizes_and_background_whatever_the_detectors_scores(scale):
    rows = [(0, 10, 0.6), (20, 10, 0.75), (32, 10, 0.74), (20, 23, 0.73), (100, 400, 0.73), (60, 10, 0.01)]
    found = candidates(*((left, width, scale * score) for left, width, score in rows))
    labels = added(label(found, []))
    assert [left for left, _, ignored in labels if not ignored] == [20, 32]
    assert (60, 0, True) not in labels


def test_a_later_round_prefers_what_the_first_doubted_to_what_it_ruled_out():
    first, second = (
        candidates((0, 10, 0.6), (20, 10, 0.01), (40, 10, 0.25)),
        candidates((0, 10, 0.9), (20, 10, 0.99), (40, 10, 0.9)),
    )
    assert added(label(first, memory := [])) == [(40, 0, True)]
    assert added(label(second, memory)) == [(40, 0, False), (20, 0, True)]


def test_the_best_share_of_the_predictions_is_not_taught_as_background():
    logits, boxes = torch.arange(8.0)[:, None].requires_grad_(), torch.tensor([[0.1, 0.1, 0.2, 0.2]] * 8)
    example = Example(torch.empty(0), boxes[:1], torch.tensor([0]), boxes[:0], ignore_top=0.5)
    boxes = boxes + 0.5 * (torch.arange(8) != 5)[:, None]  # so that the object is matched to the sixth
    set_loss(logits[None], boxes[None], [example])["class"].sums.backward()
    assert logits.grad.sign()[:, 0].tolist() == [1, 1, 1, 1, 0, -1, 0, 0]


@pytest.fixture
def steps(monkeypatch):
    """What each training step really got: its stage's rates, its epoch, its rate, and its boxes."""
    seen, step = [], DetectorModule.training_step

    def spy(self, batch):
        rate = min(group["lr"] for group in self.trainer.optimizers[0].param_groups)
        seen.append(
            {
                "trainer": self.trainer,
                "epoch": self.current_epoch,
                "rate": rate,
                "batch": batch.examples,
                "mode": self.training,
            }
        )
        return step(self, batch)

    monkeypatch.setattr(DetectorModule, "training_step", spy)
    return seen


def test_each_round_trains_on_the_newest_labels_at_a_rate_above_zero(train, detector, steps, monkeypatch):
    relabel, calls = FixedThreshold.label, []

    def ever_more(*arguments):  # so that no two rounds have the same labels
        calls.append(1)
        return [boxes[: len(calls)] for boxes in relabel(*arguments)]

    monkeypatch.setattr(FixedThreshold, "label", ever_more)
    run = train("threshold.score=1e-6", "threshold.nms=1", "detector.flips=[]", "lora.rank=2", detector=detector)

    assert len(steps) == tiny.read(run / "result.json")["total_steps"] == 3 * 5
    rounds = steps[3:12]
    assert len({id(step["trainer"]) for step in rounds}) == 1
    assert [step["epoch"] for step in rounds] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert [step["rate"] for step in rounds] == [step["rate"] for step in steps[:3]] * 3
    assert all(step["rate"] > 0 and step["mode"] for step in steps)

    phases = [
        "support.json",
        "labels/round_1.json",
        "labels/round_2.json",
        "labels/round_3.json",
        "labels/round_3.json",
    ]
    for phase, name in enumerate(phases):
        file = tiny.read(run / name)
        written = [
            torch.tensor([a["bbox"][0] / image["width"] for a in file["annotations"] if a["image_id"] == image["id"]])
            for image in file["images"]
        ]
        assert {len(lefts) for lefts in written} == {min(phase, 3) + 1}
        for example in (example for step in steps[3 * phase : 3 * phase + 3] for example in step["batch"]):
            assert any(lefts.shape == example.labels.shape and lefts.allclose(example.boxes[:, 0]) for lefts in written)


def test_auto_needs_no_threshold_and_each_round_is_written(train, detector, steps):
    run = train("branch.rounds=2", detector=detector)
    unknown = [{example.ignore_top for example in step["batch"]} for step in steps]
    assert unknown == [{0.25}] * 3 + [{0}] * 6
    support, result = tiny.read(run / "support.json"), tiny.read(run / "result.json")
    assert [entry["round"] for entry in result["rounds"]] == [1, 2]
    for entry in result["rounds"]:
        labels = tiny.read(run / f"labels/round_{entry['round']}.json")
        boxes = {source: [a for a in labels["annotations"] if a["source"] == source] for source in ("given", "pseudo")}
        assert labels["images"] == support["images"]
        assert [a["bbox"] for a in boxes["given"]] == [a["bbox"] for a in support["annotations"]]
        assert len(boxes["pseudo"]) == entry["pseudo_boxes"]
        assert len(labels.get("ignored_regions", [])) == entry["ignored_regions"]
        assert (run / f"labels/round_{entry['round']}.jpg").stat().st_size > 1000
