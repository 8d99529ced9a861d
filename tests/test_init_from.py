import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import load_file

import gipl
from gipl.hub.weights import fetch
from gipl.inference.model_files import load_runner, save_detector


@pytest.fixture
def other(data, tmp_path):
    """Other images, in which the squares have a new name and the discs another spelling."""
    root = tmp_path / "other"
    for split, count in (("train", 6), ("test", 3)):
        tiny.write_split(root, f"{split}_b", count, folder=split)
        file = (root / f"annotations/{split}_b.json").rename(root / f"annotations/{split}.json")
        tiny.edit(
            file, lambda file: file.update(categories=[{"id": 40, "name": "tile"}, {"id": 0, "name": "Blue_Disc"}])
        )
    return root


@pytest.mark.parametrize("option", ["owlvit", "detr", "glip", "grounding_dino", "diffusiondet_imagenet"])
def test_a_known_class_starts_with_the_earlier_scores_and_its_adapters_merged(train, plan, other, option):
    first = train("branch=finetune", "lora.rank=2", "detector.lora_lr=0.01", "train.precision=float32", detector=option)
    before = plan("branch=finetune", "train.precision=float32", detector=option)
    after = plan("branch=finetune", "train.precision=float32", f"init_from={first}", detector=option, root=other)
    assert sorted(after.task.classes) == ["Blue_Disc", "red_square", "tile"]
    base, compute = fetch(*before.weights), before.setup.compute
    old = load_runner(before.setup.model, base, compute, first / "model")
    # A caption's other words change a class's score, so the scores are compared under the same prompts.
    same = before.setup.model.model_copy(update={"classes": tuple(name.upper() for name in before.task.classes)})
    merged, new = (load_runner(spec, base, compute, start=first / "model") for spec in (same, after.setup.model))
    pixels = tiny.example(old, 1).pixels
    [wanted], [found] = old.propose([pixels]), merged.propose([pixels])
    torch.testing.assert_close(found.scores.sort(dim=0).values, wanted.scores.sort(dim=0).values, atol=1e-4, rtol=1e-3)
    save_detector(merged.detector, Path("merged"))
    assert load_runner(same, base, compute, Path("merged")).propose([pixels])[0].scores.equal(found.scores)
    assert not any(".lora_" in name for name, _ in new.detector.named_parameters())
    name = max(
        name
        for name, group, _ in old.detector.weights()
        if group == "classes" and ("class_layer" in name or "offsets" in name)
    )
    rows, new_rows = (one.detector.get_parameter(name) for one in (old, new))
    for earlier, later in (("blue disc", "Blue_Disc"), ("red_square", "red_square")):
        assert rows[before.task.classes.index(earlier)].equal(new_rows[after.task.classes.index(later)])


def test_the_new_run_is_whole_without_the_old_one(train, other, capsys):
    first = train("lora.rank=2", "+dataset.prompts={red_square: square}")
    second = train(f"init_from={first}", "lora.rank=4", "refine=auto", "refine.map_patches=16", root=other)
    assert "Classes that stay in the model, but have no given box here: red_square." in capsys.readouterr().out
    image = next((other / "test").iterdir())
    before = gipl.load(second).predict(image, min_score=0)
    shutil.rmtree(first.parent)
    shutil.rmtree(second.parent / "stages")
    model = gipl.load(second)
    assert np.array_equal(model.predict(image, min_score=0).confidence, before.confidence)
    assert model.classes[-1] == "red_square"
    card = tiny.read(second / "model/model.json")
    assert card["model"]["prompts"][-1] == "a photo of a square"
    assert any("q_proj.weight" in name for names in card["tensors"].values() for name in names)
    assert sorted(tiny.read(second / "result.json")["metrics"]["per_class"]) == ["Blue_Disc", "tile"]


@pytest.mark.parametrize("option", ["owlvit", "detr", "glip", "grounding_dino"])
def test_a_class_without_labels_is_not_taught_as_background(build, option):
    runner, _ = build(option)
    runner.detector.unfreeze({"classes"})
    example = tiny.example(runner, 1)  # of class 0
    for ignored, moves in (((), True), ((1,), False)):
        runner.detector.zero_grad()
        runner.losses([replace(example, ignored_classes=ignored)])["class"].backward()
        gradients = [weight.grad for _, group, weight in runner.detector.weights() if group == "classes"]
        if option == "glip" and ignored:  # its words attend to each other, so only the loss itself can be compared
            assert runner.losses([replace(example, ignored_classes=(1,))])["class"] < runner.losses([example])["class"]
        else:
            assert all(one[0].any() and bool(one[1].any()) == moves for one in gradients)


def test_zero_shot_from_an_earlier_run_is_that_model(train):
    first = train("branch=finetune")
    second = train("branch=zero_shot", f"init_from={first}")
    assert tiny.read(second / "predictions.json") == tiny.read(first / "predictions.json")
    assert (
        load_file(second / "model/changes.safetensors").keys() == load_file(first / "model/changes.safetensors").keys()
    )
    assert tiny.read(train("branch=zero_shot") / "predictions.json") != tiny.read(first / "predictions.json")


def test_no_image_that_the_earlier_run_trained_on_is_scored(train, plan):
    first = train("branch=finetune", "shots=1")
    seen = {image["file_name"] for image in tiny.read(first / "support.json")["images"]}
    settings = ("shots=1", "seed=1", "eval.split=rest")
    plain, continued = (
        {image.name for image in plan(*settings, *more).task.scored.images} for more in ([], [f"init_from={first}"])
    )
    assert plain & seen
    assert continued == plain - seen


def test_another_detector_or_other_weights_are_refused_before_training(
    train, tiny_run, refusal, tiny_weights, tmp_path
):
    first = train("branch=finetune")
    assert "Choose the detector and weights" in refusal("train", *tiny_run(f"init_from={first}", detector="detr"))
    assert "is not a finished run" in refusal("train", *tiny_run("init_from=nowhere"))
    weights = shutil.copytree(tiny_weights("owlvit"), tmp_path / "weights")
    file = weights / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + b"\1\1\1\1")
    assert "Set detector.weights to those" in refusal(
        "train", *tiny_run(f"init_from={first}", f"detector.weights={weights}")
    )
    assert not list((tmp_path / "outputs/stages").glob("warmup*"))
