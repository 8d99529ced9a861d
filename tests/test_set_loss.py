from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_convert, generalized_box_iou_loss

from gipl.detectors.diffusiondet.matching import DynamicMatcher
from gipl.inference.views import views_of
from gipl.nn.matching import Matcher, class_cost
from gipl.nn.set_loss import giou_loss, set_loss
from gipl.nn.tensors import Candidates, Example

BOXES = torch.tensor([[0.1, 0.1, 0.2, 0.2], [0.5, 0.5, 0.7, 0.6], [0.8, 0.1, 0.9, 0.4]])
NONE = torch.zeros(0, 4)


def class_gradient(ignored):
    logits = torch.zeros(3, 2, requires_grad=True)
    set_loss(logits[None], BOXES[None], [Example(None, BOXES[:1], torch.tensor([1]), ignored)])["class"].sums.backward()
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
    logits, boxes, batch = logits[order][None, None], BOXES[order][None, None], [Example(None, BOXES, labels, NONE)]
    assert Matcher()(class_cost(logits), boxes, batch)[3].tolist() == order
    assert sum(term.sums for term in set_loss(logits, boxes, batch).values()).item() == pytest.approx(0, abs=1e-3)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=3), st.integers(1, 3), st.booleans())
def test_a_batch_of_layers_has_the_sums_of_its_images_in_each_layer(objects, layers, dynamic):
    def boxes(*shape):
        return box_convert(torch.rand(*shape, 4) / 2 + 0.01, "xywh", "xyxy")

    torch.manual_seed(sum(objects))
    batch = [Example(None, boxes(n), torch.randint(3, (n,)), boxes(n % 2), 0.25) for n in objects]
    logits, found = torch.randn(layers, len(batch), 6, 3), boxes(layers, len(batch), 6)
    loss = partial(set_loss, matcher=DynamicMatcher() if dynamic else None)
    for name, term in loss(logits, found, batch).items():
        for layer in range(layers):
            alone = [loss(logits[layer, [at]], found[layer, [at]], [one])[name] for at, one in enumerate(batch)]
            torch.testing.assert_close(term.sums[[layer]], sum(own.sums for own in alone))
            assert term.count(batch)[layer] == sum(own.count([one]) for own, one in zip(alone, batch, strict=True))


@given(st.integers(0, 99))
def test_the_giou_loss_is_torchvisions(seed):
    pairs = box_convert(torch.rand(2, 20, 4, generator=torch.Generator().manual_seed(seed)), "xywh", "xyxy")
    torch.testing.assert_close(giou_loss(*pairs, eps=1e-7), generalized_box_iou_loss(*pairs))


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
