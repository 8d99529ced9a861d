"""What a GPU does differently, done on the CPU: batches, padding, and torch's own operators."""

import pytest
import tiny
import torch
from outcomes import everything, rows_of

from gipl.cli import main
from gipl.errors import UserError
from gipl.inference import model_files
from gipl.inference.runner import Runner
from gipl.nn import sampling
from gipl.training import datamodule

SHAPES = [(120, 90), (60, 130), (120, 90), (100, 100)]


def as_on_a_gpu(runner, monkeypatch):
    monkeypatch.setattr(sampling, "is_quicker_for", lambda _: False)
    runner.detector.is_batched = True
    return Runner(runner.detector, runner.hardware)


def trainable(build, option):
    torch.manual_seed(0)
    runner, planned = build(option, "detector.freeze=[]", "train.precision=float32")
    runner.detector.unfreeze(planned.final.recipe.learning_rates)
    runner.detector.eval()  # no dropout
    return runner


def best(found):
    scores, rows = found.scores.amax(dim=1).sort(descending=True)
    return scores[:5], (found.boxes * found.scores.amax(dim=1, keepdim=True)).sum(dim=0) / scores.sum(), len(rows)


def test_a_batch_of_any_sizes_gives_the_boxes_losses_and_gradients_of_its_images(build, option, monkeypatch):
    runner = trainable(build, option)
    batch = [tiny.example(runner, objects, shape) for objects, shape in zip((3, 1, 0, 2), SHAPES, strict=True)]
    images, parameters = [one.pixels for one in batch], [p for p in runner.detector.parameters() if p.requires_grad]
    # In training DiffusionDet pads without a mask, as its original does, so there only equal sizes give equal losses.
    taught = [batch[0], batch[2]] if "diffusiondet" in option else batch

    def outcome(runner, parts):
        torch.manual_seed(0)
        terms = [(runner.loss_terms(part), part) for part in parts]
        counts = {name: sum(own[name].count(part) for own, part in terms) for name in terms[0][0]}
        losses = torch.stack([sum(own[name].over(counts[name]) for own, _ in terms) for name in counts])
        gradient = torch.cat(
            [one.flatten() for one in torch.autograd.grad(losses.sum(), parameters, materialize_grads=True)]
        )
        return [best(one) for one in runner.propose(images)], losses, gradient

    alone = outcome(runner, [[one] for one in taught])
    together = outcome(as_on_a_gpu(runner, monkeypatch), [taught])
    torch.testing.assert_close(together[:2], alone[:2], atol=2e-5, rtol=2e-4)
    assert (together[2] - alone[2]).norm() < 2e-3 * alone[2].norm()
    assert not torch.allclose(alone[0][0][0], alone[0][2][0], atol=0, rtol=1e-6)  # the images do differ


@pytest.mark.parametrize(("option", "passes"), [("owlv2", 1), ("detr", 1), ("grounding_dino", 1), ("glip", 3)])
def test_images_of_different_sizes_share_a_pass_where_padding_can_be_masked(build, option, passes, monkeypatch):
    runner, calls = as_on_a_gpu(trainable(build, option), monkeypatch), []
    name = {"owlv2": "net.layer_norm", "detr": "transformer"}.get(option, "net")
    runner.detector.get_submodule(name).register_forward_hook(lambda *_: calls.append(1))
    batch = [tiny.example(runner, 1, shape) for shape in SHAPES]
    runner.losses(batch)
    runner.propose([one.pixels for one in batch])
    assert len(calls) == 2 * passes


def test_a_whole_run_in_batches_labels_and_predicts_as_one_image_at_a_time(train, monkeypatch):
    method = [
        "dataset.tile=80",
        "train.precision=float32",
        "refine=auto",
        "refine.map_patches=16",
        "threshold.accept_threshold=0.2",
    ]
    alone, load = train(*method), model_files.load_runner
    monkeypatch.setattr("gipl.execution.stages.load_runner", lambda *given: as_on_a_gpu(load(*given), monkeypatch))
    together = train(*method, "train.cache_gb=0")
    for file, boxes_of in {"labels/round_1.json": lambda read: read["annotations"], "predictions.json": list}.items():
        first, second = (
            sorted(sum(one["bbox"]) for one in boxes_of(tiny.read(run / file))) for run in (alone, together)
        )
        assert first == pytest.approx(second, abs=0.5)
        assert len(first) > 4


def test_a_batch_that_does_not_fit_is_halved(build, monkeypatch):
    runner = as_on_a_gpu(build("owlvit", "train.precision=float32")[0], monkeypatch)
    images, decode = [tiny.example(runner, number).pixels for number in range(7)], runner.detector.decode_each
    expected = [best(one) for one in runner.propose(images)]

    def small(features, sizes):
        if len(features) > 2:
            raise torch.OutOfMemoryError
        return decode(features, sizes)

    monkeypatch.setattr(runner.detector, "decode_each", small)
    torch.testing.assert_close([best(one) for one in runner.propose(images)], expected)
    assert runner.batch_size == 2


@pytest.mark.parametrize("detector", ["owlvit", "diffusiondet"])
def test_accumulated_parts_with_uneven_boxes_train_as_the_whole_batch(train, data, detector):
    tiny.edit(data / "annotations/train.json", tiny.uneven)
    common = ["branch=finetune", "shots=all", "detector.batch_size=4", "train.precision=float32", "dataset.tile=64"]
    whole, parts = (train(*common, *more, detector=detector) for more in ([], ["train.accumulate=2"]))
    curves = [[float(row["loss"]) for row in rows_of(run / "curves.csv")] for run in (whole, parts)]
    assert (whole.name, len(curves[0])) == (parts.name, 3)
    assert curves[0] == pytest.approx(curves[1], rel=1e-3)


def test_workers_change_no_draw(tiny_run):
    for workers in (0, 2):
        main(
            ["train", *tiny_run("augment=ets", "branch.rounds=2", f"train.workers={workers}", f"output_dir=w{workers}")]
        )
    assert everything("w0") == everything("w2")


def test_a_workers_message_has_no_traceback(tiny_run, refusal, monkeypatch):
    def unreadable(*_):
        raise UserError(f"Seen in a worker: {torch.utils.data.get_worker_info() is not None}.")

    monkeypatch.setattr(datamodule, "augmented", unreadable)
    assert refusal("train", *tiny_run("train.workers=1")) == "Error: Seen in a worker: True."
