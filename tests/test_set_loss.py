import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gipl.inference.views import views_of
from gipl.nn.set_loss import class_cost, hungarian, set_loss
from gipl.nn.tensors import Candidates, Example

BOXES = torch.tensor([[0.1, 0.1, 0.2, 0.2], [0.5, 0.5, 0.7, 0.6], [0.8, 0.1, 0.9, 0.4]])
NONE = torch.zeros(0, 4)


def class_gradient(ignored):
    logits = torch.zeros(3, 2, requires_grad=True)
    set_loss([logits], [BOXES], [Example(None, BOXES[:1], torch.tensor([1]), ignored)])["class"].backward()
    return logits.grad.sign().tolist()


def test_the_matched_class_goes_up_and_all_else_down():
    assert class_gradient(NONE) == [[1, -1], [1, 1], [1, 1]]


def test_an_ignored_region_is_not_taught_as_background():
    assert class_gradient(torch.tensor([[0.4, 0.4, 0.8, 0.8]])) == [[1, -1], [0, 0], [1, 1]]
    assert class_gradient(torch.tensor([[0.0, 0.0, 1.0, 1.0]])) == [[1, -1], [0, 0], [0, 0]]


@given(st.permutations([0, 1, 2]))
def test_a_perfect_set_in_any_order_is_matched_and_costs_nothing(order):
    labels = torch.tensor([0, 1, 0])
    logits = 40 * torch.nn.functional.one_hot(labels).float() - 20
    assert hungarian(class_cost(logits[order]), BOXES[order], BOXES, labels)[1].tolist() == order
    terms = set_loss([logits[order]], [BOXES[order]], [Example(None, BOXES, labels, NONE)])
    assert sum(terms.values()).item() == pytest.approx(0, abs=1e-3)


def test_suppression_is_by_class_and_the_best_come_first():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [50, 50, 60, 60]])
    found = Candidates(boxes, torch.tensor([[0.8, 0.1], [0.7, 0.6], [0.9, 0.0]]), torch.zeros(3, 1))
    assert [(box.xyxy[0], box.label, box.score) for box in found.detections(0.5, 3)] == [
        (50, 0, 0.9),
        (0, 0, 0.8),
        (1, 1, 0.6),
    ]


@pytest.mark.parametrize("view", views_of(["horizontal", "vertical"]), ids=str)
def test_a_flipped_box_still_covers_its_object(view):
    pixels = torch.zeros(1, 10, 20)
    pixels[:, 1:4, 2:8] = 1
    left, top, right, bottom = view.boxes(torch.tensor([[2, 1, 8, 4]]), 20, 10)[0].tolist()
    assert view.pixels(pixels)[:, top:bottom, left:right].sum() == (right - left) * (bottom - top) == 18
