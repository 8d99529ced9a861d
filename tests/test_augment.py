import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from outcomes import outcome

from gipl.config.method import Augment
from gipl.nn.tensors import Example
from gipl.training.augment import augmented

NONE = dict.fromkeys(Augment.model_fields, 0)


def scene(rng):
    """A black image of any shape, with a red object, a green object and a blue ignored region."""
    width, height = rng.integers(100, 200, 2)
    pixels, boxes = torch.zeros(3, height, width, dtype=torch.uint8), []
    for channel in range(3):
        left, top = channel * width // 3 + rng.integers(5), rng.integers(height - 40)
        pixels[channel, top : top + 40, left : left + 28] = 255
        boxes.append([left / width, top / height, (left + 28) / width, (top + 40) / height])
    boxes = torch.tensor(boxes, dtype=torch.float32)
    return Example(pixels, boxes[:2], torch.tensor([0, 1]), boxes[2:])


def covered(boxes, shape, margin):
    mask = torch.zeros(shape, dtype=torch.bool)
    for left, top, right, bottom in (boxes * torch.tensor([shape[1], shape[0]] * 2)).round().long().tolist():
        mask[max(0, top - margin) : max(0, bottom + margin), max(0, left - margin) : max(0, right + margin)] = True
    return mask


@given(st.integers(0, 9999), st.sets(st.sampled_from(["mosaic", "mixup", "crop", "shrink"])))
def test_the_boxes_follow_the_pixels_and_no_object_becomes_background(seed, changes):
    rng = np.random.default_rng(seed)
    first = scene(rng)
    kept = first.pixels.clone()
    new = augmented(first, lambda: scene(rng), Augment(**{**NONE, **dict.fromkeys(changes, 1)}), rng)
    assert new.pixels.shape == kept.shape
    assert first.pixels.equal(kept)
    assert ((new.boxes >= 0) & (new.boxes <= 1)).all()
    for channel in range(3):
        own, values = new.boxes[new.labels == channel], new.pixels[channel]
        coloured = values.int() - new.pixels.amin(dim=0) > 60
        assert not (coloured & ~covered(torch.cat([own, new.ignored]), values.shape, 2)).any()
        assert (values[covered(own, values.shape, -3)] > 100).all()


@pytest.mark.parametrize("change", Augment.model_fields)
def test_each_change_is_made_to_its_share_of_the_images(change):
    rng = np.random.default_rng(0)
    first, shares = scene(rng), Augment(**{**NONE, change: 0.5})
    first.pixels[:, :20] = torch.tensor([200, 120, 60])[:, None, None]
    changed = [not augmented(first, lambda: scene(rng), shares, rng).pixels.equal(first.pixels) for _ in range(100)]
    assert 35 < sum(changed) < 65


def test_ets_changes_a_run_and_the_seed_decides_how(train):
    plain, ets, again = (train("branch=finetune", f"augment={name}") for name in ("none", "ets", "ets"))
    assert outcome(plain) != outcome(ets) == outcome(again)
