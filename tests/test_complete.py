"""Complete, partial and empty images."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from layouts import as_voc

from gipl.config.method import CompletenessConfig
from gipl.data.images import load_image
from gipl.data.records import Box, Image
from gipl.evaluation.estimate import estimate
from gipl.evaluation.min_score import choose_min_score
from gipl.execution import cross_validation, threshold
from gipl.refine.completeness import ImageDescriptors, Verdict, judge_completeness
from gipl.training.module import DetectorModule

ALL = "shots=all"


@pytest.fixture
def with_empty(data):
    """The last two of the eight train images are listed without a box."""
    tiny.edit(data / "annotations/train.json", lambda file: file.update(annotations=file["annotations"][:24]))


@pytest.fixture
def steps(monkeypatch):
    """The examples of every training step."""
    step, seen = DetectorModule.training_step, []

    def noting(self, batch):
        seen.extend(batch.examples)
        return step(self, batch)

    monkeypatch.setattr(DetectorModule, "training_step", noting)
    return seen


def verdicts(monkeypatch, is_complete, missing=0.0):
    """A tiny random model has no evidence, so this stands for it."""

    def fixed(seen, *_):
        return Verdict({one.image.name: is_complete(one.image) for one in seen}, False, missing)

    monkeypatch.setattr("gipl.execution.judging.judge_completeness", fixed)


@pytest.mark.usefixtures("with_empty")
@pytest.mark.parametrize("labeller", ["threshold.score=0.001", "threshold.bias=30 threshold.trust_full_labels=false"])
def test_complete_images_get_no_pseudo_box_and_empty_ones_are_background(train, steps, labeller):
    Path("done.txt").write_bytes(b"\xef\xbb\xbftrain_0.png\r\n\r\nsome\\where\\train_1.png\ntrain_7\n")
    run = train(ALL, "dataset.complete=done.txt", "train.steps=8", *labeller.split())
    labels = tiny.read(run / "labels/round_1.json")
    names = {image["id"]: image["file_name"] for image in labels["images"]}
    found = [*labels["annotations"], *labels.get("ignored_regions", [])]
    assert {names[box["image_id"]] for box in found if box["source"] == "pseudo"} == {
        f"train_{n}.png" for n in range(2, 6)
    }
    empty = [example for example in steps if not len(example.boxes)]
    assert empty
    assert all((example.ignore_top, len(example.ignored)) == (0, 0) for example in empty)
    assert tiny.read(run / "result.json")["data"]["train_images"] == {
        "background, by dataset.complete": 1,
        "complete, by dataset.complete": 2,
        "partial, by dataset.complete": 4,
        "unlabelled, since they have no box, and nothing says that they are empty": 1,
    }


@pytest.mark.usefixtures("with_empty")
def test_an_empty_image_is_background_only_if_the_run_judges_so(train, steps, monkeypatch, capsys):
    verdicts(monkeypatch, lambda image: image.name != "train_7.png")
    run = train(ALL, "train.steps=8", "refine=auto", "refine.map_patches=16", "dataset.tile=80")
    assert "1 train image: unlabelled, since they have no box, but may show objects." in capsys.readouterr().out
    result = tiny.read(run / "result.json")
    assert (result["data"]["support_images"], result["rounds"][0]["pseudo_boxes"]) == (7, 0)
    assert [stage["name"] for stage in result["stages"]] == ["rounds"]
    assert "train_7.png" not in (run / "support.json").read_text()

    steps.clear()
    verdicts(monkeypatch, lambda image: False)
    run = train(ALL, "train.steps=8", "branch=finetune")
    assert all(len(example.boxes) for example in steps)
    assert tiny.read(train(ALL, "dataset.unlabelled=rest") / "result.json")["data"]["pool_images"] == 2


def test_every_detector_learns_from_an_image_without_boxes(build, option):
    runner, _ = build(option)
    runner.detector.unfreeze({"classes"})
    loss = sum(runner.losses([tiny.example(runner, 0)] * 2).values())
    assert loss.isfinite()
    assert loss > 0


def test_the_tools_marks_say_which_are_complete(read, data, checked):
    root = as_voc(read(data), Path("voc"))
    for path in sorted(root.rglob("train_[01].xml")):
        path.write_text(path.read_text().replace("<annotation>", '<annotation verified="yes">'))
    notes = checked("dataset=voc", "dataset.root=voc", "detector=detr")["notes"]
    assert "2 train images: complete, since the labelling tool marks them as verified." in notes
    assert "6 train images: complete or partial, which the run will judge." in notes


def test_a_few_shot_draw_knows_nothing_of_it(plan, tiny_run, refusal):
    assert not any(image.complete for image in plan("shot=image").task.support.images)
    assert "would have no effect" in refusal("train", *tiny_run("dataset.complete=all"))
    assert "is not a file" in refusal("train", *tiny_run(ALL, "dataset.complete=some"))
    Path("done.txt").write_text("train_0.png\ntrain_99.png")
    assert "name no train image, or several: train_99.png" in refusal(
        "train", *tiny_run(ALL, "dataset.complete=done.txt")
    )


def test_a_hold_out_scores_only_on_complete_images(data, plan, train, tiny_run, refusal, monkeypatch):
    (data / "annotations/test.json").unlink()
    Path("done.txt").write_text("\n".join(f"train_{n}" for n in range(4)))
    for seed in range(4):
        task = plan(ALL, "dataset.holdout=0.5", "dataset.complete=done.txt", f"dataset.holdout_seed={seed}").task
        assert [image.complete for image in task.scored.images] == [True, True]
    assert "only on complete images" in refusal("train", *tiny_run(ALL, "dataset.holdout=0.5", "dataset.complete=none"))
    verdicts(monkeypatch, lambda image: False, missing=3)
    result = tiny.read(train(ALL, "dataset.holdout=0.25") / "result.json")
    assert (result["metrics"], "only partly labelled" in str(result["data"]["notes"])) == (None, True)


def test_without_a_scored_split_each_complete_image_is_predicted_by_a_model_that_never_saw_it(
    data, train, steps, monkeypatch, capsys
):
    (data / "annotations/test.json").unlink()
    detect, scored = cross_validation.detect, []

    def checking(runner, images, *arguments):
        trained_on = {example.pixels.numpy().tobytes() for example in steps[-10:]}
        assert len(trained_on) == 8 - len(images)
        assert trained_on.isdisjoint(runner.resize(load_image(image)).numpy().tobytes() for image in images)
        scored.extend(image.name for image in images)
        return detect(runner, images, *arguments)

    monkeypatch.setattr(cross_validation, "detect", checking)
    run = train(
        ALL, "dataset.complete=all", "refine=auto", "refine.map_patches=16", "train.steps=8", "detector.flips=[]"
    )
    assert sorted(scored) == [f"train_{n}.png" for n in range(8)]
    assert "Cross-validated on 8 complete images with 32 objects: precision" in capsys.readouterr().out
    assert tiny.read(run / "result.json")["cross_validation"]["folds"] == 3
    train(ALL, "dataset.complete=none")
    assert "label every object in 3 more images at least" in capsys.readouterr().out


def test_a_folds_threshold_is_raised_by_its_own_background_images_as_the_runs_is(data, train, monkeypatch):
    (data / "annotations/test.json").unlink()
    tiny.edit(data / "annotations/train.json", lambda file: file.update(annotations=file["annotations"][:20]))
    choose, backgrounds = threshold.choose_min_score, []

    def recording(found, trained_on, in_background):
        backgrounds.append({image.name for image in in_background})
        return choose(found, trained_on, in_background)

    monkeypatch.setattr(threshold, "choose_min_score", recording)
    train(ALL, "dataset.complete=all")
    of_the_run, *of_the_folds = backgrounds
    assert of_the_run == {"train_5.png", "train_6.png", "train_7.png"}
    assert sorted(name for own in of_the_folds for name in of_the_run - own) == sorted(of_the_run)
    assert len(of_the_folds) == 3


def image(*boxes, name="a"):
    return Image(0, name, Path(name), 100, 100, tuple(Box((x, 0, x + 9, 9), 0, score=score) for x, score in boxes))


def test_the_estimate_counts_boxes_and_is_never_certain():
    truth = [image((0, None), (20, None))] * 4
    figures = estimate(truth, [image((0, 1), (20, 1)), image((0, 1)), image((0, 1), (50, 1), (70, 1)), image()])
    assert [figures[name]["value"] for name in ("precision", "recall", "count_error")] == pytest.approx(
        [400 / 6, 50, 1]
    )
    perfect = estimate(truth, [image((0, 1), (20, 1))] * 4)["recall"]
    assert 60 < perfect["low"] < 90 < perfect["value"] == perfect["high"]


def test_a_detector_alone_sets_its_threshold_above_what_it_finds_in_background():
    assert choose_min_score((image((0, 0.8)),), False) == 0.28
    assert choose_min_score((image((0, 0.8)),), False, (image((0, 0.5)),)) == 0.505


def scenes(rng, count, given, unlabelled, first=0):
    """Descriptors of objects, of look-alikes that lie near those, and of background."""

    def some(kind, number):
        centre = torch.tensor({"object": [1, 0.5, 0], "look-alike": [1, -0.5, 0], "background": [0, 0, 1]}[kind])
        return (torch.nn.functional.pad(centre, (0, 29)) + 0.08 * torch.tensor(rng.normal(size=(number, 32))))[:, None]

    def one(name):
        others = torch.cat([some("object", unlabelled), some("look-alike", 6), some("background", 15)])
        return ImageDescriptors(
            image(*((10 * n, None) for n in range(given)), name=name), some("object", given), others
        )

    return [one(str(first + number)) for number in range(count)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("given", "unlabelled", "in_empty", "complete", "background"),
    [
        (4, 0, 0, True, True),
        (1, 0, 0, True, True),
        (4, 0, 4, True, False),
        (1, 5, 6, False, False),
        (3, 3, 0, False, True),
    ],
)
def test_the_evidence_tells_unlabelled_objects_from_look_alikes(
    seed, given, unlabelled, in_empty, complete, background
):
    rng = np.random.default_rng(seed)
    seen = [*scenes(rng, 12, given, unlabelled), *scenes(rng, 10, 0, in_empty, first=12)]
    verdict = judge_completeness(seen, tuple(one.image for one in seen), CompletenessConfig(), seed)
    assert list(verdict.complete.values()) == [complete] * 12 + [background] * 10
    assert verdict.missing == pytest.approx(unlabelled / given, rel=0.8, abs=0.1)


def test_one_unfinished_or_unopened_image_among_many_is_found():
    rng = np.random.default_rng(0)
    seen = [*scenes(rng, 12, 4, 0), *scenes(rng, 1, 1, 12, 12), *scenes(rng, 10, 0, 0, 13), *scenes(rng, 1, 0, 12, 23)]
    verdict = judge_completeness(seen, tuple(one.image for one in seen), CompletenessConfig(), 0)
    assert [name for name, is_complete in verdict.complete.items() if not is_complete] == ["12", "23"]


def test_a_judged_run_is_paired_with_the_plain_fine_tune_of_its_sweep(plan):
    default, plain = (plan(ALL, "refine=auto", f"branch={branch}") for branch in ("pseudo", "finetune"))
    assert default.plain_key == plain.score_key(plain.final)


def test_many_verified_images_do_not_vouch_for_a_few_half_labelled_ones():
    rng = np.random.default_rng(0)
    verified = [replace(one, image=replace(one.image, complete=True)) for one in scenes(rng, 25, 6, 0)]
    seen = [*verified, *scenes(rng, 4, 6, 6, 25)]
    assert not any(
        judge_completeness(seen, tuple(one.image for one in seen), CompletenessConfig(), 0).complete.values()
    )
