"""Composed scenes, the user's own images, diffusers, and training on any of them."""

import csv
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tiny
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from outcomes import results

from gipl.cli import main
from gipl.data.records import Box, Image
from gipl.execution.generation import prepare_generators
from gipl.generate.compose import Compose
from gipl.store.generated import GenerationRequest
from gipl.training.datamodule import Examples

FEW = ("branch=generative", "generator.min_images=6")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@example(seed=24116, flips="[horizontal,vertical]")  # a patch of background from just beside an object
@given(seed=st.integers(0, 2**31), flips=st.sampled_from(["[]", "[horizontal]", "[horizontal,vertical]"]))
def test_a_scenes_boxes_are_exact_and_its_objects_turn_only_as_allowed(config, seed, flips):
    support = []
    for label, (size, corners) in enumerate([((400, 300), (5, 60, 45, 80)), ((300, 500), (200, 0, 240, 20))]):
        pixels = np.zeros((size[1], size[0], 3), np.uint8)
        pixels[corners[1] : corners[3], corners[0] : corners[2], label] = 255
        PIL.Image.fromarray(pixels).save(path := Path(f"{label}.png"))
        support.append(Image(label, path.name, path, *size, (Box(corners, label),)))
    order = GenerationRequest(Path("scene.jpg"), support[seed % 2], None, seed)
    picture, boxes = Compose(flips=config(f"detector.flips={flips}").detector.flips).make(order, tuple(support))
    assert len(boxes) > 3
    pixels = np.array(picture).astype(int)
    coloured = pixels - pixels[..., 2:] > 90
    for box in boxes:
        left, top, right, bottom = map(round, box.xyxy)
        assert coloured[top + 2 : bottom - 2, left + 2 : right - 2, box.label].all()
        coloured[max(0, top - 2) : bottom + 2, max(0, left - 2) : right + 2, box.label] = False
        assert right - left > bottom - top or "vertical" in flips
    assert not coloured.any()


@pytest.fixture
def shown(monkeypatch):
    """Every image that training is shown, with its boxes."""
    seen, get = [], Examples.__getitem__
    monkeypatch.setattr(Examples, "__getitem__", lambda self, at: seen.append(self.shown[at][0]) or get(self, at))
    return seen


@pytest.mark.parametrize(("detector", "share"), [("owlvit", 0.25), ("diffusiondet", 0.5)])
def test_the_generated_images_keep_to_their_share_and_no_lookalike_is_background(train, shown, detector, share):
    run = train(*FEW, f"generator.share={share}", "train.steps=4", detector=detector)
    later = shown[8:]  # than the warm-up
    made = [image for image in later if "generated" in image.path.parts]
    assert (len(later), len(made)) == (8, 8 * share)
    assert {box.source for image in made for box in image.objects} == {"generated"}
    assert {box.source for image in later if image not in made for box in image.objects} == {"given"}
    assert any(image.ignored for image in made)
    result = tiny.read(run / "result.json")
    assert (result["generated"]["kept"], result["rounds"], result["total_steps"]) == (8, [], 8)
    assert len(tiny.read(run / "generated.json")["annotations"]) == result["generated"]["boxes"]


def test_both_goes_on_from_the_generative_stage_and_keeps_its_images(tiny_run, shown):
    main(["train", "-m", *tiny_run(*FEW, "branch=generative,both", "lora.rank=2", "generator.share=0.5")])
    both, generative = results()
    assert [(stage["name"], stage["reused"]) for stage in both["stages"]] == [
        *(("warmup", True), ("generative", True), ("rounds", False), ("lora", False))
    ]
    assert (len(both["rounds"]), both["generated"]) == (1, generative["generated"])
    assert sum(image.objects[0].source == "generated" for image in shown[-12:]) == 6


def test_the_control_makes_no_image_and_is_never_called_generative(train, shown, capsys):
    run = train("branch=generative", "generator.share=0", "eval.baselines=finetune")
    assert ("control" in run.name, (run.parent / "generated").exists()) == (True, False)
    capsys.readouterr()
    main(["report", str(run.parent)])
    assert "generated images (none: the control)" in capsys.readouterr().out


def test_a_scene_that_the_user_deletes_is_left_out_and_none_left_is_an_error(tiny_run, refusal):
    main(command := ["train", *tiny_run(*FEW)])
    first, *others = Path("outputs/generated/compose").glob("*.jpg")
    first.unlink()
    main(command)
    assert sorted(result["generated"]["kept"] for result in results()) == [7, 8]
    for path in others:
        path.unlink()
    assert "There is no generated image (8: deleted)" in refusal(*command)


def test_the_users_own_images_are_labelled_and_repeats_and_scored_ones_are_not_used(
    plan, train, tiny_run, data, refusal
):
    Path("own").mkdir()
    for number, image in enumerate(plan().task.support.images[:2]):
        PIL.Image.open(image.path).resize((300, 300)).point(lambda value: 0.8 * value).save(f"own/copy{number}.jpg")
    overrides = ("branch=generative", "generator.folder=own", tiny.LENIENT)
    assert "No generated image is usable (2: repeats a support image)" in refusal("train", *tiny_run(*overrides))
    assert results() == []

    tiny.write_split(Path("own"), "new", 6)
    made = tiny.read((run := train(*overrides)) / "generated.json")
    assert {"file_name": "copy0.jpg", "reason": "repeats a support image"} in made["rejected"]
    assert {(box["source"], "score" in box) for box in made["annotations"]} == {("generated", True)}
    assert (run / "generated.jpg").is_file()

    shutil.copy(data / "test/test_0.png", "own/leak.png")
    assert "own/leak.png" in refusal("train", *tiny_run(*overrides))


def test_compose_is_marked_beside_the_published_figures(tiny_run, data):
    ruod = ("dataset=ruod", "detector=grounding_dino_base", "shots=1", "generator.min_images=2")
    shutil.copy(data / "annotations/train.json", data / "annotations/1_shot.json")
    main(["train", *tiny_run(*ruod, detector="grounding_dino")])
    main(["report", "outputs"])
    [row] = csv.DictReader(Path("outputs/report/published.csv").read_text().splitlines())
    assert (row["method"], row["published AP50"]) == ("generated images (compose)", "34.6")
    assert "not the paper's generator" in row["published in"]


def save_pipeline(folder, tiny_weights):
    import diffusers
    import transformers

    torch.manual_seed(0)
    owl = transformers.OwlViTConfig.from_pretrained(tiny_weights("owlvit")).text_config.to_dict()
    sizes = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
    small = {"block_out_channels": (8, 8), "norm_num_groups": 4, "layers_per_block": 1}
    diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2, **small
        ),
        unet=diffusers.UNet2DConditionModel(
            down_block_types=("DownBlock2D",) * 2,
            up_block_types=("UpBlock2D",) * 2,
            cross_attention_dim=32,
            sample_size=32,
            **small,
        ),
        text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**{key: owl[key] for key in sizes})),
        tokenizer=transformers.CLIPTokenizer.from_pretrained(tiny_weights("owlvit"), model_max_length=77),
        scheduler=diffusers.DDIMScheduler(),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)


def test_diffusers_runs_a_real_pipeline_once_for_each_image(plan, tiny_weights):
    from gipl.execution.generation import generated_images

    save_pipeline("pipeline", tiny_weights)
    small = ["generator.model=pipeline", "generator.size=32", "generator.steps=3", "generator.per_image=2", "shots=1"]
    planned = plan("branch=generative", "generator=diffusers", *small)
    prepare_generators([planned])
    files = {image.path: image.path.stat().st_mtime_ns for image in generated_images(planned)}
    assert len({path.read_bytes() for path in files}) == 4
    assert {image.path: image.path.stat().st_mtime_ns for image in generated_images(planned)} == files
    assert all("Show several" in order.record.prompt for order in planned.generated.requests)


def test_a_missing_extra_gets_its_install_command(tiny_run, refusal, monkeypatch):
    monkeypatch.setattr("gipl.generate.pipeline.find_spec", lambda name: None)
    assert 'pip install ".[diffusers]"' in refusal("train", *tiny_run("branch=generative", "generator=diffusers"))
