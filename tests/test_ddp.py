import hashlib
import multiprocessing
import signal
from collections import Counter
from pathlib import Path

import pytest
import tiny
from oracle import pycocotools_scores
from outcomes import everything, results

from gipl.cli import main
from gipl.errors import UserError
from gipl.execution import stages
from gipl.hub.weights import fetch
from gipl.method.stage import StageImages
from gipl.training.module import DetectorModule
from gipl.training.process_group import ProcessGroup
from gipl.training.state import StageState


def test_two_processes_finish_the_rounds_resume_and_score_each_image_once(tiny_run, data, monkeypatch):
    overrides = ["train", *tiny_run("train.devices=2", "eval.max_detections=9", "lora.rank=2", "branch.rounds=3")]
    main(overrides)
    [result], [run] = results(), [path.parent for path in Path("outputs").glob("*/result.json")]
    assert ([entry["round"] for entry in result["rounds"]], result["total_steps"]) == ([1, 2, 3], 15)
    test = data / "annotations/test.json"  # three images, which two processes cannot share evenly
    per_image = Counter(box["image_id"] for box in tiny.read(run / "predictions.json"))
    assert per_image == {image["id"]: 9 for image in tiny.read(test)["images"]}
    assert result["metrics"]["AP"] == pytest.approx(pycocotools_scores(test, run / "predictions.json", 9)["AP"])
    assert multiprocessing.active_children() == []

    step, taken = DetectorModule.training_step, []

    def stopping(self, batch):
        taken.append(len(batch))
        if len(taken) == 8:
            signal.raise_signal(signal.SIGTERM)
        return step(self, batch)

    monkeypatch.setattr(DetectorModule, "training_step", stopping)
    with pytest.raises(SystemExit):
        main([*overrides, "output_dir=stopped"])
    main([*overrides, "output_dir=stopped"])
    assert taken == [1] * 15
    assert everything("stopped") == everything("outputs")


def test_two_processes_train_on_generated_tiles(tiny_run):
    main(["train", *tiny_run("train.devices=2", "branch=both", "generator.min_images=4", "dataset.tile=64")])
    [result], [scenes] = results(), Path("outputs").glob("*/generated.json")
    assert [(stage["name"], stage["steps"]) for stage in result["stages"]] == [
        ("warmup", 3),
        ("generative", 3),
        ("rounds", 3),
    ]
    assert len(tiny.read(scenes)["images"]) >= 4


def train_and_tell(rank, stage, place):
    """What this process trained on at each step, and the weights that it had then."""
    step, seen, state = DetectorModule.training_step, [], StageState()

    def telling(self, batch):
        weights = b"".join(p.detach().numpy().tobytes() for p in self.parameters() if p.requires_grad)
        labels = [image.boxes for image in self.trainer.datamodule.images]
        seen.append((hashlib.sha256(weights).digest(), labels, batch[0].pixels.numpy().tobytes()))
        return step(self, batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DetectorModule, "training_step", telling)
        stages._train(rank, stage, place, state)
    return seen


def fail_in_a_worker(rank):
    if rank.index:
        raise UserError("The worker's own words.")


def test_the_processes_share_labels_and_weights_but_not_images(plan):
    planned = plan("train.devices=2", "threshold.score=0.001", "branch.rounds=2")
    rounds = planned.final.model_copy(update={"parent": None})
    base = fetch(*planned.weights)
    place = stages.StageContext(
        base, StageImages(planned.task.support.images), planned.store, planned.resources, None, 9
    )
    with ProcessGroup(2, planned.setup.compute) as processes:
        first, second = processes.run(train_and_tell, rounds, place)
        with pytest.raises(UserError, match="worker's own words"):
            processes.run(fail_in_a_worker)
    assert [told[:2] for told in first] == [told[:2] for told in second]
    assert len({weights for weights, _, _ in first}) == 6
    assert first[0][1] != first[-1][1]
    assert any(box.source == "pseudo" for boxes in second[-1][1] for box in boxes)
    assert all(ours[2] != theirs[2] for ours, theirs in zip(first, second, strict=True))


def test_a_batch_that_the_devices_cannot_share_gets_a_message(tiny_run, refusal):
    assert "multiple of 4" in refusal("train", *tiny_run("train.devices=4"))
