from dataclasses import replace
from pathlib import Path

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from gipl.data.records import Box, Image
from gipl.detectors.base import Detector
from gipl.detectors.tensors import Candidates, corners_of
from gipl.pseudo.agreement import agreed
from gipl.pseudo.exemplars import Likeness
from gipl.pseudo.labellers import DOUBT, LIKE_ENOUGH, FixedThreshold
from gipl.pseudo.selection import accept_or_ignore, algorithm_1, trust_full_labels

GIVEN = Box((0, 0, 10, 10), 0)
IMAGE = Image(1, "a", Path("a"), 1000, 100, (GIVEN,))


def candidates(*rows):
    """Each row is a left edge, a width and a score per class."""
    boxes = torch.tensor([[left, 0, left + width, 10] for left, width, *_ in rows], dtype=torch.float32)
    return Candidates(boxes, torch.tensor([row[2:] for row in rows]), torch.zeros(len(rows), 1))


def added(image):
    return [(box.xyxy[0], box.label, box.ignore) for box in image.boxes if box.source == "pseudo"]


def test_algorithm_1_thresholds_suppresses_by_class_and_never_labels_a_given_object_twice():
    found = candidates((1, 10, 0.99, 0.9), (20, 10, 0.9, 0.0), (21, 10, 0.8, 0.7), (40, 10, 0.59, 0.0))
    labelled = algorithm_1(IMAGE, found, 0.6, 0.5)
    assert labelled.boxes[0] == GIVEN
    assert added(labelled) == [(20, 0, False), (21, 1, False)]


def test_no_pseudo_box_is_made_inside_a_crowd():
    crowded = replace(IMAGE, boxes=(GIVEN, Box((100, 0, 300, 50), 0, ignore=True)))
    assert added(algorithm_1(crowded, candidates((120, 10, 0.9), (400, 10, 0.9)), 0.6, 0.5)) == [(400, 0, False)]


def test_evidence_makes_a_box_a_region_or_nothing_and_parts_and_groups_are_dropped():
    found = candidates((20, 10, 1.5, 1.2), (40, 10, 0.1, 0.8), (60, 10, 0.3, 0.1), (22, 3, 1.4, 0), (0, 35, 1.3, 0))
    assert added(accept_or_ignore(IMAGE, found, 0.6, 0.5)) == [(20, 0, False), (40, 1, True)]


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 30), st.floats(0, 2), st.floats(0, 2)), min_size=1))
def test_labels_keep_the_given_boxes_and_never_overlap(rows):
    labelled = accept_or_ignore(IMAGE, candidates(*rows), 0.6, 0.5)
    assert labelled.boxes[0] == GIVEN
    assert all(0 < box.score < 1 for box in labelled.boxes[1:])
    assert box_iou(corners_of(labelled.boxes), corners_of(labelled.boxes)).triu(1).max() <= 0.5


def test_a_class_with_more_given_boxes_than_found_gets_no_pseudo_box():
    full, sparse = [Box((0, 0, 9, 9), 0)] * 3, [Box((0, 0, 9, 9), 1)]
    found = [Box((20, 0, 29, 9), label, source="pseudo", score=0.7) for label in (0, 0, 1, 1)]
    [image] = trust_full_labels((replace(IMAGE, boxes=(*full, *sparse, *found)),))
    assert image.boxes == (*full, *sparse, *found[2:])


def test_a_box_that_only_one_view_finds_loses_half_its_score():
    scores = agreed([candidates((20, 10, 0.8), (40, 10, 0.8)), candidates((21, 10, 0.8), (70, 10, 0.9))]).scores
    assert scores[:, 0].tolist() == pytest.approx([0.8, 0.4])


@pytest.mark.parametrize("shots", [1, 5])
@pytest.mark.parametrize("scale", [1, 1e-3])
def test_likeness_finds_the_unlabelled_objects_whatever_the_detectors_scores(shots, scale):
    """The first 8 of 80 candidates in each image are the class, and one of them is given."""
    torch.manual_seed(shots)
    look = torch.nn.functional.normalize(torch.randn(32), dim=0) * 3
    views = []
    for _ in range(shots):
        found = candidates(*((12 * n, 10, scale * (0.4 + 0.2 * torch.rand(1).item()), 0.1) for n in range(80)))
        views.append([replace(found, embeddings=0.1 * torch.randn(80, 32) + look * (torch.arange(80) < 8)[:, None])])
    likeness = Likeness((IMAGE,) * shots, views)
    for index, [found] in enumerate(views):
        scores = likeness.rescored(index, found).scores
        assert scores[:8, 0].min() > scores[8:, 0].max() < DOUBT * LIKE_ENOUGH
        assert 0.6 < scores[1:8, 0].median() < 1.4
        assert scores[:, 1].max() == 0  # that class has no given box


@pytest.fixture
def steps(monkeypatch):
    """What each training step really got: its stage's rates, its epoch, its rate, and its boxes."""
    seen, step = [], Detector.training_step

    def spy(self, batch):
        rate = min(group["lr"] for group in self.trainer.optimizers[0].param_groups)
        seen.append(
            {"trainer": self.trainer, "epoch": self.current_epoch, "rate": rate, "batch": batch, "mode": self.training}
        )
        return step(self, batch)

    monkeypatch.setattr(Detector, "training_step", spy)
    return seen


def test_each_round_trains_on_the_newest_labels_at_a_rate_above_zero(train, detector, steps, monkeypatch):
    relabel, calls = FixedThreshold.__call__, []

    def ever_more(self, title):  # so that no two rounds have the same labels
        calls.append(title)
        return tuple(replace(image, boxes=image.boxes[: 1 + len(calls)]) for image in relabel(self, title))

    monkeypatch.setattr(FixedThreshold, "__call__", ever_more)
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
    assert all(example.ignored.tolist() == [[0, 0, 1, 1]] for step in steps[:3] for example in step["batch"])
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
