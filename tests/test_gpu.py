"""`make gpu-check` runs these. They need a GPU, and no network or dataset."""

import signal
from pathlib import Path

import pytest
import tiny
import torch
from outcomes import results, rows_of

import gipl
from gipl.cli import main
from gipl.training.module import DetectorModule

pytestmark = pytest.mark.gpu
SHAPES = [(120, 90), (60, 130), (120, 90)]


def losses_of(run):
    return [float(row["loss"]) for row in rows_of(run / "curves.csv")]


def test_every_detector_trains_labels_and_takes_lora(train, option):
    method = ["threshold.score=0.0001", "branch.rounds=1", "lora.rank=2", "augment=ets", "train.checkpointing=true"]
    result = tiny.read(train("train.device=cuda", "train.steps=2", *method, detector=option) / "result.json")
    assert (result["device"], result["gpu"]) == ("cuda", torch.cuda.get_device_name())
    assert result["peak_gpu_memory_mb"] > 0
    assert result["rounds"][0]["pseudo_boxes"] > 0


def test_every_detector_computes_what_the_cpu_does(build, option):
    def outcome(device):
        torch.manual_seed(0)
        runner, _ = build(option, f"train.device={device}", "train.precision=float32")
        batch = [tiny.example(runner, 1 + at, shape) for at, shape in enumerate(SHAPES)]
        found = runner.propose([one.pixels for one in batch])
        scores = [one.scores.flatten().topk(10).values.cpu() for one in found]
        return scores, {name: term.cpu() for name, term in runner.losses(batch).items()}

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        (scores, losses), (expected_scores, expected_losses) = outcome("cuda"), outcome("cpu")
    torch.testing.assert_close(scores, expected_scores, rtol=1e-3, atol=0)
    torch.testing.assert_close(losses, expected_losses, rtol=1e-2, atol=1e-4)
    assert not expected_scores[0].equal(expected_scores[2])


@pytest.mark.parametrize("option", ["owlvit", "detr", "grounding_dino", "glip", "diffusiondet"])
def test_float16_trains_as_float32_does(train, option):
    runs = (train("branch=finetune", f"train.precision={one}", detector=option) for one in ("float16", "float32"))
    assert losses_of(next(runs)) == pytest.approx(losses_of(next(runs)), rel=0.25)


def test_the_second_stage_is_fitted_on_tiles_and_predicts_as_on_the_cpu(train, data):
    run = train("refine=auto", "refine.map_patches=16", "dataset.tile=80", "train.precision=float32")
    on_gpu, on_cpu = (gipl.load(run, device=one).predict(data / "test/test_0.png", 0.001) for one in ("cuda", "cpu"))
    assert len(on_gpu) > 3
    assert on_gpu.confidence[:3] == pytest.approx(on_cpu.confidence[:3], rel=0.2)


def test_a_run_with_workers_stops_and_resumes(tiny_run, monkeypatch):
    command, step = ["train", *tiny_run("branch.rounds=2", "train.workers=2", "train.precision=float32")], []
    main([*command, "output_dir=undisturbed"])
    training_step = DetectorModule.training_step

    def stopping(self, part):
        step.append(1)
        if len(step) == 5:
            signal.raise_signal(signal.SIGTERM)
        return training_step(self, part)

    monkeypatch.setattr(DetectorModule, "training_step", stopping)
    with pytest.raises(SystemExit):
        main(command)
    main(command)
    assert (len(step), results()[0]["stages"][1]["resumed_at"]) == (9, 2)
    resumed, undisturbed = (next(Path(output).glob("*/result.json")).parent for output in ("outputs", "undisturbed"))
    assert losses_of(resumed) == pytest.approx(losses_of(undisturbed), rel=0.02)


def test_two_gpus_train_as_one(train):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    one, two = (train("train.precision=float32", "branch.rounds=2", *more) for more in ([], ["train.devices=2"]))
    assert losses_of(two) == pytest.approx(losses_of(one), rel=0.02)
