"""What the reference arrays do not cover: the original's defects, batches, and the start from ImageNet."""

import pytest
import timm
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from reference import spec, watch
from torchvision.ops import box_convert, roi_align

from gipl.detectors.diffusiondet.detector import FromImageNet
from gipl.detectors.diffusiondet.diffusion import noisy_boxes
from gipl.detectors.diffusiondet.head import Pyramid, SampledPyramid, level_of
from gipl.detectors.diffusiondet.matching import DynamicMatcher
from gipl.detectors.diffusiondet.network import Network, Size
from gipl.hub.weights import fetch
from gipl.nn.tensors import Example


def random_boxes(count, rng):
    return box_convert(torch.rand(count, 4, generator=rng) * 0.5 + 0.01, "xywh", "xyxy")


@given(st.integers(1, 60), st.integers(0, 200), st.integers(0, 99))
def test_no_object_is_lost_while_a_prediction_is_free(predictions, objects, seed):
    rng = torch.Generator().manual_seed(seed)
    costs, labels = torch.randn(predictions, 3, generator=rng), torch.randint(3, (objects,), generator=rng)
    boxes, example = random_boxes(predictions, rng), Example(None, random_boxes(objects, rng), labels, None)
    _, _, rows, columns = DynamicMatcher()(costs[None, None], boxes[None, None], [example])
    assert len(set(rows.tolist())) == len(rows)
    assert set(columns.tolist()) == set(range(objects)) or len(rows) == predictions
    assert noisy_boxes(random_boxes(objects, rng), predictions)[0].shape == (predictions, 4)


@pytest.mark.parametrize("classes", [3, 4, 15, 16])
def test_only_the_class_layers_get_the_class_bias(classes):
    network = Network(Size((1, 1, 1, 1), 4, 16, 1), classes)
    assert [name for name, weight in network.named_parameters() if (weight < -4).any()] == ["class_layers.0.bias"]


def test_a_batch_is_sampled_in_several_steps_as_each_image_would_be(build):
    torch.manual_seed(0)
    model = build("diffusiondet", "detector.sampling_steps=3", "train.precision=float32")[0].detector
    images = list(
        torch.randint(256, (3, 3, 64, 96), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)) / 255
    )
    renewed = []

    def draw(seed):
        rng = torch.Generator().manual_seed(seed)
        return lambda rows: renewed.append(rows) or torch.randn(rows, 4, generator=rng)

    with torch.no_grad():
        typical = model(images[0][None]).scores[0, :20].amax(dim=1).quantile(0.5)  # between two, so none is on the line
        model.net.class_layers[-1].bias -= typical.logit()  # so that each step keeps some boxes and renews others
        together = model.denoise(images, [draw(seed) for seed in range(3)])
        assert len(set(renewed)) > 3
        for seed, image in enumerate(images):
            torch.testing.assert_close(
                vars(together.of_image(seed)), vars(model.denoise([image], [draw(seed)]).of_image(0)), atol=1e-3, rtol=0
            )


def test_the_last_step_is_pooled_unless_the_original_is_asked_for(build):
    pixels = torch.zeros(3, 64, 64, dtype=torch.uint8)
    ours, original = (
        build("diffusiondet", "detector.sampling_steps=3", *more)[0].propose([pixels])[0]
        for more in ([], ["detector.pool_last_step=false"])
    )
    assert (ours.reported.sum(), original.reported.sum()) == (60, 40)


def test_a_setting_of_its_own_composes_with_other_detectors_and_does_not_multiply_them(plan, refusal):
    assert plan("detector.sampling_steps=4").folder == plan().folder
    assert plan("detector.sampling_steps=4", detector="diffusiondet").folder != plan(detector="diffusiondet").folder
    assert "Only DiffusionDet reads it" in refusal("train", "detector.proposals=40")


@pytest.mark.weights
@pytest.mark.full_size
@pytest.mark.parametrize("weights", ["timm/resnet50.tv_in1k", "microsoft/resnet-50"])
def test_an_imagenet_start_computes_what_its_classifier_does(weights):
    base = fetch(weights)
    model = FromImageNet(spec(("a",)), base, proposals=5, sampling_steps=1, pool_last_step=True)
    pixels, seen = torch.randn(1, 3, 64, 96), watch(model.net.resnet.layer4, [])
    with torch.no_grad():
        model.net.maps(pixels)
        if weights.startswith("timm"):
            stock = timm.create_model("resnet50", checkpoint_path=base.path / "model.safetensors")
            expected = stock.eval().forward_features(pixels)
        else:
            expected = transformers.ResNetModel.from_pretrained(base.path)(pixels).last_hidden_state
    torch.testing.assert_close(seen[0][1], expected, atol=1e-3, rtol=1e-3)


@given(st.integers(0, 999))
def test_pooling_is_torchvisions_aligned_roi_align(seed):
    rng = torch.Generator().manual_seed(seed)
    maps = [torch.randn(2, 3, 96 // 2**level, 160 // 2**level, generator=rng) for level in range(4)]
    corners = torch.rand(2, 9, 2, generator=rng) * 900 - 200  # many overhang the image, or miss it
    boxes = torch.cat([corners, corners + 700 * torch.rand(2, 9, 2, generator=rng) ** 2], dim=2)
    expected = [
        roi_align(maps[int(level) - 2][[image]], [box[None]], 7, 2 ** -float(level), 2, aligned=True)[0].flatten(1).T
        for image in range(2)
        for box, level in zip(boxes[image], level_of(boxes[image]), strict=True)
    ]
    for kind in (Pyramid, SampledPyramid):
        torch.testing.assert_close(kind(maps).pool(boxes), torch.stack(expected), atol=1e-3, rtol=0)
