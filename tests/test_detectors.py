"""The contract that every option in conf/detector/ keeps, on a tiny model of its architecture."""

import re
import shutil
from copy import deepcopy
from dataclasses import replace

import PIL.Image
import pytest
import tiny
import tiny_models
import torch
import transformers
from tiny import example
from torchvision.ops import box_convert
from torchvision.transforms.v2.functional import normalize

import gipl
from gipl.cli import main
from gipl.errors import UserError
from gipl.hub.limits import max_objects
from gipl.hub.specs import Adapters
from gipl.hub.weights import config_folder
from gipl.inference.adapters import add_adapters
from gipl.inference.views import Predictor, View
from gipl.nn.sizes import MEAN, STD
from gipl.training.module import DetectorModule

# DiffusionDet pools only boxes of over 112 pixels from these.
FOR_LARGE_BOXES = r"pyramid\.layer_blocks\.[123]"


@pytest.fixture(params=["owlvit", "detr", "d_fine", "grounding_dino", "glip", "diffusiondet"])
def detector(request):
    """One of each architecture, where a variant has nothing of its own to test."""
    return request.param


def weights(model):
    return {name: (group, parameter.detach()) for name, group, parameter in model.detector.weights()}


def moved(before, after):
    """The pretrained or new tensors that differ, by name, with their group."""
    old = weights(before)
    return {
        name: group for name, (group, value) in weights(after).items() if name in old and not value.equal(old[name][1])
    }


@pytest.mark.parametrize("counts", [(0, 0), (0, 3), (200, 1)], ids=["empty", "one empty", "more objects than queries"])
def test_the_loss_is_finite(build, option, counts):
    model, _ = build(option)
    total = sum(model.losses([example(model, count) for count in counts]).values())
    assert 0 < total.item() < float("inf")


def test_candidates_are_in_original_pixels_and_leave_the_mode_alone(build, option):
    model, _ = build(option)
    pixels = example(model, 0).pixels
    model.detector.train()
    small, large = model.candidates([pixels], [(120, 90)])[0], model.candidates([pixels], [(1200, 180)])[0]
    assert model.detector.training
    assert small.scores.shape == (len(small.boxes), 2)
    assert 0 < len(small.boxes) == len(small.embeddings)
    assert small.boxes.min() >= 0
    assert (small.boxes[:, 2:] <= torch.tensor([120, 90])).all()
    torch.testing.assert_close(large.boxes, small.boxes * torch.tensor([10, 2, 10, 2]))


def test_with_nothing_frozen_every_weight_in_a_group_gets_a_gradient(build, option):
    model, planned = build(option, "detector.freeze=[]")
    model.detector.unfreeze(planned.final.recipe.learning_rates)
    sum(model.losses([example(model, 3)]).values()).backward()
    assert [
        name for name, group, parameter in model.detector.weights() if (group is None) != (parameter.grad is None)
    ] == []


@pytest.mark.parametrize("frozen", [{"backbone", "text"}, set(), {"head"}], ids=["towers", "nothing", "head"])
def test_freeze_decides_what_trains(build, train, detector, frozen):
    run = train("branch=finetune", f"detector.freeze=[{','.join(frozen)}]", detector=detector)
    before, after = build(detector)[0], build(detector, saved=run / "model")[0]
    assert set(moved(before, after).values()) == set(after.detector.groups) - frozen
    result = tiny.read(run / "result.json")
    trained = [value.numel() for group, value in weights(after).values() if group and group not in frozen]
    assert result["trainable_weights"] == sum(trained)
    assert result["total_weights"] == sum(parameter.numel() for parameter in after.detector.parameters())


@pytest.mark.parametrize("detector", ["owlvit", "detr", "glip"])
def test_features_are_reused_only_while_the_backbone_is_as_pretrained(build, train, detector, monkeypatch):
    model, _ = build(detector)
    calls = []
    pixels = torch.randint(256, (3, 5, 7), dtype=torch.uint8)
    trained, _ = build(detector, saved=train("branch=finetune", "detector.freeze=[]", detector=detector) / "model")
    monkeypatch.setattr(type(model.detector), "encode", lambda _, pixels: calls.append(pixels) or pixels)
    for view in (View(), View(horizontal=True), View()):
        assert model.features([view.pixels(pixels)], recurs=True)[0][0, :, :5, :7].equal(view.pixels(pixels) / 255)
    assert len(calls) == 2

    add_adapters(model.detector, Adapters(rank=2, alpha=2, parts=("backbone",)))
    for changed in (trained, model):
        changed.features([pixels], recurs=True)
    assert len(calls) == 4


@pytest.mark.parametrize("mode", ["direct", "after_finetune"])
def test_under_lora_only_adapters_and_class_layers_change(build, train, option, mode):
    run = train("branch=finetune", "lora.rank=4", f"lora={mode}", detector=option)
    before, _ = build(option, saved=next(run.parent.glob("stages/finetune-*"), None))
    after, _ = build(option, saved=run / "model")
    assert set(moved(before, after).values()) == {"classes"}
    unmoved = [name for name, (_, value) in weights(after).items() if ".lora_B." in name and not value.any()]
    assert [name for name in unmoved if not re.search(FOR_LARGE_BOXES, name)] == []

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
    assert set(moved(build(detector)[0], build(detector, saved=run / "model")[0]).values()) == {"head", "classes"}


def test_every_adapter_of_every_part_gets_a_gradient(build, option):
    model, planned = build(option, "lora.rank=4", "lora=direct", "detector.lora_parts=[backbone,text,head]")
    add_adapters(model.detector, planned.final.setup.adapters)
    module = DetectorModule(model, planned.final.recipe)
    for layer in model.detector.modules():
        if "DropPath" in type(layer).__name__:  # or a whole block may be dropped from a step
            layer.eval()
    optimizer = module.configure_optimizers()["optimizer"]
    for _ in range(2):  # A has a gradient once B has left zero
        optimizer.zero_grad()
        sum(model.losses([example(model, 3)]).values()).backward()
        optimizer.step()
    gradients = {name: parameter.grad for name, group, parameter in model.detector.weights() if group == "adapters"}
    assert all(
        any(name.startswith(model.detector.groups[part]) for name in gradients)
        for part in planned.config.detector.parts
    )
    assert [name for name, one in gradients.items() if not one.any() and not re.search(FOR_LARGE_BOXES, name)] == []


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


@pytest.mark.parametrize("shape", [(40, 200), (3000, 9), (1, 1)], ids=["tall", "sliver", "dot"])
def test_an_image_of_any_shape_gets_the_same_boxes_every_time(build, option, shape):
    model, _ = build(option)
    pixels = model.resize(PIL.Image.effect_noise(shape, 50).convert("RGB"))
    first, second = (model.candidates([pixels], [(10 * shape[0], 10 * shape[1])])[0] for _ in range(2))
    assert first.boxes.equal(second.boxes)
    assert first.scores.equal(second.scores)


@pytest.mark.usefixtures("bfloat16")
def test_the_gradient_on_a_narrow_image_holds_no_garbage(build, detector):
    def gradient_norm(precision):
        torch.manual_seed(0)
        model, planned = build(detector, "detector.freeze=[]", f"train.precision={precision}")
        model.detector.unfreeze(planned.final.recipe.learning_rates)
        narrow = model.resize(PIL.Image.new("RGB", (20, 200), "red"))
        model.detector.eval()
        sum(model.losses([replace(example(model, 3), pixels=narrow)]).values()).backward()
        return torch.nn.utils.get_total_norm([p.grad for p in model.detector.parameters() if p.grad is not None])

    assert 0.2 < gradient_norm("auto") / gradient_norm("float32") < 5


def test_weights_that_are_not_finite_are_reported_and_crash_nothing(build, detector):
    model, _ = build(detector, "detector.freeze=[]")
    for _, group, parameter in model.detector.weights():
        if group == "head":
            parameter.data.fill_(torch.nan)
    with pytest.raises(UserError, match="diverged"):
        model.candidates([example(model, 0).pixels], [(120, 90)])[0]


def test_a_round_trains_on_pseudo_boxes_and_its_saved_model_predicts_the_same(train, data, option):
    run = train("threshold.score=0.0001", "branch.rounds=1", "augment=ets", "train.steps=2", detector=option)
    assert tiny.read(run / "result.json")["rounds"][0]["pseudo_boxes"] > 0
    main(["predict", str(shutil.copytree(run, "copy")), str(data / "test"), "--out", "again", "--min-score", "0"])
    own, again = tiny.read(run / "predictions.json"), tiny.read("again/predictions.json")["annotations"]
    assert [(box["bbox"], box["score"]) for box in own] == [(box["bbox"], box["score"]) for box in again] != []


def test_an_ignored_region_is_not_taught_as_background(build, option):
    model, _ = build(option)
    ignored = replace(example(model, 0), ignored=torch.tensor([[0.0, 0.0, 1.0, 1.0]]))
    losses = []
    for one in (example(model, 0), ignored):
        torch.manual_seed(0)
        losses.append(model.losses([one])["class"])
    assert losses[1] < losses[0] / 2


def test_checkpointing_keeps_fewer_activations_and_changes_no_gradient(build, detector):
    def step(saving):
        torch.manual_seed(0)
        (model, planned), kept = build(detector, "detector.freeze=[]"), []
        if saving:
            model.detector.enable_checkpointing()
        model.detector.unfreeze(planned.final.recipe.learning_rates)
        with torch.autograd.graph.saved_tensors_hooks(lambda one: kept.append(one.numel()) or one, lambda one: one):
            loss = sum(model.losses([example(model, 3)]).values())
        loss.backward()
        return sum(kept), [parameter.grad for parameter in model.detector.parameters()]

    (plain, gradients), (saving, same) = step(False), step(True)
    assert saving < 0.9 * plain
    torch.testing.assert_close(gradients, same)


def test_a_frozen_tower_has_no_dropout(build, detector):
    model, planned = build(detector, "detector.freeze=[backbone,text]")
    model.detector.unfreeze(planned.final.recipe.learning_rates)
    layers = [
        (name, layer) for name, layer in model.detector.named_modules() if "BatchNorm" not in type(layer).__name__
    ]
    modes = {
        part: {layer.training for name, layer in layers if name.startswith(model.detector.groups[part])}
        for part in planned.config.detector.parts
    }
    assert modes == {part: {part == "head"} for part in modes}


def test_the_limit_that_a_dry_run_states_is_the_detectors_own(build, option):
    model, planned = build(option)
    limit = max_objects(config_folder(planned.config.detector.weights), model.detector.spec)
    assert limit == (None if "glip" in option else len(model.propose([example(model, 0).pixels])[0].boxes))


def test_a_mirrored_view_is_mapped_back_onto_the_image(build, detector):
    model, planned = build(detector)
    image, predictor, view = planned.task.scored.images[0], Predictor(model), View(horizontal=True)
    raw = model.candidates([predictor.pixels(image, view)], [(image.width, image.height)])[0]
    torch.testing.assert_close(predictor.candidates(image, view).boxes[:, 0], image.width - raw.boxes[:, 2])


def test_owlv2_undoes_its_padding(build, tiny_weights):
    model, _ = build("owlv2", "train.precision=float32")
    pixels = torch.randint(256, (3, 32, 64), dtype=torch.uint8)
    assert model.detector.input_size(400, 200) == (64, 32)
    processor = transformers.Owlv2ImageProcessor(size={"height": 64, "width": 64})
    stock = transformers.Owlv2ForObjectDetection.from_pretrained(tiny_weights("owlv2"))
    with torch.no_grad():
        output, found = (
            stock(**processor(pixels, return_tensors="pt"), **model.detector.tokens),
            model.propose([pixels])[0],
        )
    in_pixels = box_convert(output.pred_boxes[0], "cxcywh", "xyxy") * 400  # of the square that the image is padded to
    torch.testing.assert_close(found.boxes * torch.tensor([400, 200, 400, 200]), in_pixels, atol=1e-2, rtol=0)
    torch.testing.assert_close(found.scores, output.logits[0].sigmoid(), atol=1e-4, rtol=0)


def two_images(model):
    width, height = model.detector.input_size(120, 90)
    return torch.rand(2, 3, height, width, generator=torch.Generator().manual_seed(0))


def test_forward_takes_a_batch_and_a_deep_copy_is_a_model_of_its_own(build, option):
    model, _ = build(option, "train.precision=float32")
    detector, pixels = model.detector, two_images(model)
    together, copy = detector(pixels), deepcopy(detector)
    for index in range(2):
        alone = detector(pixels[[index]]).of_image(0)
        best = (found.scores.flatten().topk(10).values for found in (together.of_image(index), alone))
        torch.testing.assert_close(*best, atol=1e-5, rtol=1e-3)
    assert not together.scores[0].equal(together.scores[1])
    for parameter in detector.parameters():
        parameter.zero_()
    torch.testing.assert_close(vars(copy(pixels)), vars(together), atol=0, rtol=0)


@pytest.mark.parametrize("more", [[], ["lora.rank=2"]], ids=["plain", "with adapters"])
def test_a_trained_owlvit_that_has_predicted_can_be_exported(train, data, more):
    model = gipl.load(train("branch=finetune", "train.precision=float32", *more))
    model.predict(data / "test/test_0.png")  # which packs its weights
    first, second = torch.rand(2, 2, 3, 64, 64)
    exported = torch.export.export(model.detector, (first,)).module()
    torch.testing.assert_close(vars(exported(second)), vars(model.detector(second)), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["detr", *tiny_models.HF])
def test_the_hf_adapter_gives_the_stock_models_boxes(build, tiny_weights, name):
    model, _ = build(name, "train.precision=float32")
    pixels, stock = two_images(model), transformers.AutoModelForObjectDetection.from_pretrained(tiny_weights(name))
    with torch.no_grad():
        expected = stock(pixels if name.startswith(("rt_", "d_")) else normalize(pixels, MEAN, STD)).pred_boxes
    assert not torch.allclose(expected[0], expected[1], atol=1e-5)
    torch.testing.assert_close(model.detector(pixels).boxes, box_convert(expected, "cxcywh", "xyxy"))


def test_the_hf_adapter_follows_the_weights_own_preprocessor(build, tiny_weights):
    folder = shutil.copytree(tiny_weights("rt_detr"), "weights")
    settings = ("rt_detr", f"detector.weights={folder}", "detector.image_size=null")
    assert build(*settings)[0].detector.input_size(120, 90) == (640, 640)
    transformers.RTDetrImageProcessor(size={"height": 96, "width": 96}, do_normalize=True).save_pretrained(folder)
    detector = build(*settings)[0].detector
    assert (detector.input_size(120, 90), detector.normalises) == ((96, 96), True)
