"""The contract that every option in conf/detector/ keeps, on a tiny model of its architecture."""

import shutil

import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

from gipl.detectors.tensors import Example
from gipl.detectors.views import View, Viewer
from gipl.errors import UserError
from gipl.runs.specs import Adapters
from gipl.runs.weights import fetch
from gipl.training.lora import add_adapters
from gipl.training.model_files import load_detector


@pytest.fixture
def build(plan, detector):
    def built(*overrides, saved=None):
        planned = plan("branch=finetune", *overrides, detector=detector)
        model = load_detector(planned.model, fetch(planned.config.detector.weights), planned.compute, saved)
        return model, planned

    return built


def example(model, objects):
    width, height = model.input_size(120, 90)
    dice = torch.Generator().manual_seed(objects)
    corners = torch.rand(objects, 2, generator=dice) * 0.7
    pixels = torch.randint(256, (3, height, width), dtype=torch.uint8, generator=dice)
    return Example(pixels, torch.cat([corners, corners + 0.2], 1), torch.arange(objects) % 2, torch.zeros(0, 4))


def weights(model):
    return {name: (group, parameter.detach()) for name, group, parameter in model.weights()}


def moved(before, after):
    """The pretrained or new tensors that differ, by name, with their group."""
    old = weights(before)
    return {
        name: group for name, (group, value) in weights(after).items() if name in old and not value.equal(old[name][1])
    }


@pytest.mark.parametrize("counts", [(0, 0), (0, 3), (200, 1)], ids=["empty", "one empty", "more objects than queries"])
def test_the_loss_is_finite(build, counts):
    model, _ = build()
    total = sum(model.losses([example(model, count) for count in counts]).values())
    assert 0 < total.item() < float("inf")


def test_candidates_are_in_original_pixels_and_leave_the_mode_alone(build):
    model, _ = build()
    pixels = example(model, 0).pixels
    small, large = model.train().candidates(pixels, 120, 90), model.candidates(pixels, 1200, 180)
    assert model.training
    assert small.scores.shape == (model.candidate_count, 2)
    assert small.boxes.min() >= 0
    assert (small.boxes[:, 2:] <= torch.tensor([120, 90])).all()
    torch.testing.assert_close(large.boxes, small.boxes * torch.tensor([10, 2, 10, 2]))


def test_with_nothing_frozen_every_weight_in_a_group_gets_a_gradient(build):
    model, planned = build("detector.freeze=[]")
    model.prepare_to_train(planned.final.recipe)
    sum(model.losses([example(model, 3)]).values()).backward()
    assert [name for name, group, parameter in model.weights() if (group is None) != (parameter.grad is None)] == []


@pytest.mark.parametrize(
    ("overrides", "frozen"),
    [([], {"backbone", "text"}), (["detector.freeze=[]"], set()), (["detector.freeze=head"], {"head"})],
)
def test_freeze_decides_what_trains(build, train, detector, overrides, frozen):
    run = train("branch=finetune", *overrides, detector=detector)
    before, after = build()[0], build(saved=run / "model")[0]
    assert set(moved(before, after).values()) == set(after.groups) - frozen
    result = tiny.read(run / "result.json")
    trained = [value.numel() for group, value in weights(after).values() if group and group not in frozen]
    assert result["trainable_weights"] == sum(trained)
    assert result["total_weights"] == sum(parameter.numel() for parameter in after.parameters())


def test_features_are_reused_only_while_the_backbone_is_as_pretrained(build, train, detector):
    model, _ = build()
    calls = []

    def backbone(pixels):
        calls.append(pixels)
        return pixels

    pixels = torch.randint(256, (3, 5, 7), dtype=torch.uint8)
    for view in (View(), View(horizontal=True), View()):
        torch.testing.assert_close(model.backbone_features(backbone, view.pixels(pixels))[0], view.pixels(pixels) / 255)
    assert len(calls) == 2
    trained, _ = build(saved=train("branch=finetune", "detector.freeze=[]", detector=detector) / "model")
    add_adapters(model, Adapters(rank=2, alpha=2, parts=("backbone",)))
    for changed in (trained, model):
        changed.backbone_features(backbone, pixels)
    assert len(calls) == 4


@pytest.mark.parametrize("mode", ["direct", "after_finetune"])
def test_under_lora_only_adapters_and_class_layers_change(build, train, detector, mode):
    run = train("branch=finetune", "lora.rank=4", f"lora={mode}", detector=detector)
    before, _ = build(saved=next(run.parent.glob("stages/finetune-*"), None))
    after, _ = build(saved=run / "model")
    assert set(moved(before, after).values()) == {"classes"}
    assert all(value.any() for name, (_, value) in weights(after).items() if ".lora_B." in name)

    result = tiny.read(run / "result.json")
    sizes = {
        group: sum(v.numel() for g, v in weights(after).values() if g == group) for group in ("adapters", "classes")
    }
    assert 0 < result["adapter_weights"] == sizes["adapters"]
    assert result["trainable_weights"] == sum(sizes.values())
    assert [stage["name"] for stage in result["stages"]] == (["lora"] if mode == "direct" else ["finetune", "lora"])


def test_lora_can_train_a_whole_part_beside_its_adapters(build, train, detector):
    overrides = ("lora.rank=2", "lora=direct", "detector.lora_parts=backbone", "lora.also_train=head")
    run = train("branch=finetune", *overrides, detector=detector)
    assert set(moved(build()[0], build(saved=run / "model")[0]).values()) == {"head", "classes"}


def test_every_adapter_of_every_part_gets_a_gradient(build):
    model, planned = build("lora.rank=4", "lora=direct", "detector.lora_parts=[backbone,text,head]")
    add_adapters(model, planned.final.adapters)
    model.prepare_to_train(planned.final.recipe)
    optimizer = model.configure_optimizers()["optimizer"]
    for _ in range(2):  # A has a gradient once B has left zero
        optimizer.zero_grad()
        sum(model.losses([example(model, 3)]).values()).backward()
        optimizer.step()
    gradients = {name: parameter.grad for name, group, parameter in model.weights() if group == "adapters"}
    assert all(any(name.startswith(model.groups[part]) for name in gradients) for part in planned.config.detector.parts)
    assert [name for name, gradient in gradients.items() if not gradient.any()] == []


def test_rank_32_has_8_times_the_adapter_weights_of_rank_4(train, detector):
    runs = [train("branch=finetune", "lora=direct", f"lora.rank={rank}", detector=detector) for rank in (4, 32)]
    small, large = (tiny.read(run / "result.json")["adapter_weights"] for run in runs)
    assert large == 8 * small > 0


def test_an_adapter_without_a_gradient_is_an_error(tiny_run, refusal, monkeypatch):
    monkeypatch.setattr("gipl.detectors.owlvit.OwlVit.lora_layers", ".*")
    monkeypatch.setattr(
        "gipl.detectors.owlvit.OwlVit.groups", {"head": ("net.",), "backbone": (), "text": (), "classes": ("class_",)}
    )
    said = refusal("train", *tiny_run("branch=finetune", "lora=direct", "lora.rank=2", "detector.lora_parts=head"))
    assert "get no gradient" in said
    assert "text_model" in said  # its output is computed once, with no gradient


@pytest.mark.parametrize("fault", ["missing", "unexpected", "of another shape"])
def test_a_pretrained_weight_that_does_not_load_is_an_error(build, tiny_weights, detector, fault):
    folder = shutil.copytree(tiny_weights(detector), "weights")
    tensors = load_file("weights/model.safetensors")
    name = next(name for name in tensors if "box" in name)
    if fault == "missing":
        del tensors[name]
    else:
        tensors["stray" if fault == "unexpected" else name] = torch.zeros(3)
    save_file(tensors, "weights/model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match=f"{fault}: "):
        build(f"detector.weights={folder}")


def test_pickled_weights_are_refused(build, tiny_weights, detector, tmp_path):
    folder = shutil.copytree(tiny_weights(detector), tmp_path / "weights")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="Pickled weights are never loaded"):
        build(f"detector.weights={folder}")


def test_the_weights_of_another_detector_are_refused(tiny_run, tiny_weights, refusal):
    assert "of type detr, not owlvit" in refusal("train", *tiny_run(f"detector.weights={tiny_weights('detr')}"))


def test_a_prompt_past_the_text_limit_is_never_cut(tiny_run, refusal):
    assert "class red_square" in refusal("train", *tiny_run(f"++dataset.prompts.red_square={'very ' * 20}red"))


def test_a_mirrored_view_is_mapped_back_onto_the_image(build):
    model, planned = build()
    image, viewer, view = planned.task.scored.images[0], Viewer(model), View(horizontal=True)
    raw = model.candidates(viewer.pixels(image, view), image.width, image.height)
    torch.testing.assert_close(viewer.candidates(image, view).boxes[:, 0], image.width - raw.boxes[:, 2])
