import time
from collections import Counter
from functools import partial
from pathlib import Path

import psutil
import pytest
import ranks
import tiny
import torch
from oracle import pycocotools_scores
from outcomes import results, rows_of

from gipl.cli import main
from gipl.errors import UserError
from gipl.hub.specs import Compute
from gipl.training.launcher import launch

CPU = Compute(device="cpu", precision="float32")


def curve_of(run):
    return torch.tensor([[float(row[name]) for name in ("loss", "giou")] for row in rows_of(run / "curves.csv")])


@pytest.mark.usefixtures("own_classes")
def test_two_processes_give_one_process_s_gradients_resume_and_score_each_image_once(tiny_run, data, capfd):
    tiny.edit(data / "annotations/train.json", tiny.uneven)
    method = [
        "shots=all",
        "dataset.complete=none",
        "detector.batch_size=4",
        "threshold.score=0.9",
        "branch.rounds=2",
        "lora.rank=2",
    ]
    probe = ["+callbacks.probe._target_=own_classes.Gradients", "train.precision=float32", "eval.max_detections=9"]
    command, shared = ["train", *tiny_run(*method, *probe)], ["train.devices=2", "train.accumulate=2"]
    main([*command, "output_dir=alone"])
    alone = [torch.load(path) for path in sorted(Path().glob("gradient-1-0-*"))]

    Path("stop").touch()
    with pytest.raises(SystemExit) as stop:
        main([*command, *shared])
    assert stop.value.code == 143
    main([*command, *shared, "train.workers=1"])
    assert "in 2 processes" in capfd.readouterr().out
    for rank in range(2):
        torch.testing.assert_close([torch.load(path) for path in sorted(Path().glob(f"gradient-2-{rank}-*"))], alone)
    assert len(alone) == 12

    [result], [run] = results(), [path.parent for path in Path("outputs").glob("*/result.json")]
    assert [stage["resumed_at"] for stage in result["stages"]] == [0, 2, 0]
    torch.testing.assert_close(curve_of(run), curve_of(Path("alone") / run.name), atol=1e-4, rtol=1e-4)
    test = data / "annotations/test.json"  # three images, which two processes cannot share evenly
    per_image = Counter(box["image_id"] for box in tiny.read(run / "predictions.json"))
    assert per_image == {image["id"]: 9 for image in tiny.read(test)["images"]}
    assert result["metrics"]["AP"] == pytest.approx(pycocotools_scores(test, run / "predictions.json", 9)["AP"])
    assert "Training round 2" in (run / "run.log").read_text()


def test_two_processes_train_on_the_same_generated_tiles_and_pseudo_boxes_as_one(train, tiny_weights):
    method = ["branch=both", "generator.min_images=4", "dataset.tile=64", "train.precision=float32", "refine=auto"]
    one, two = (train(*method, "refine.map_patches=16", *more) for more in ([], ["train.devices=2"]))
    assert [stage["name"] for stage in tiny.read(two / "result.json")["stages"]] == ["warmup", "generative", "rounds"]
    torch.testing.assert_close(curve_of(two), curve_of(one), atol=1e-3, rtol=1e-3)
    scores = ([box["score"] for box in tiny.read(run / "predictions.json")] for run in (one, two))
    assert sorted(next(scores))[-20:] == pytest.approx(sorted(next(scores))[-20:], rel=0.02)


def test_every_rank_answers_and_tears_down_its_group():
    points = []
    answers = launch(2, CPU, Path("log"), points.extend, partial(ranks.in_every_rank, ranks.note_the_teardown, ()))
    assert (answers, points) == ([(0, 2), (1, 2)], [{"loss": 1.5}])
    assert [Path(f"rank{rank}").read_text() for rank in range(2)] == ["has a group: False"] * 2


@pytest.mark.parametrize(
    ("rank", "how", "kind", "said"),
    [
        (0, "killed", UserError, "Process 0 of the run was killed by SIGKILL"),
        (1, "killed", UserError, "Process 1 of the run was killed by SIGKILL"),
        (0, "bug", RuntimeError, "ValueError: Its own words"),
        (1, "user", UserError, r"^Its own words\.$"),
    ],
)
def test_a_rank_that_fails_ends_the_run_with_its_error_while_the_other_hangs(rank, how, kind, said):
    with pytest.raises(kind, match=said):
        launch(2, CPU, Path("log"), print, partial(ranks.in_every_rank, ranks.fail, (rank, how)))
    assert time.time() - Path("failed").stat().st_mtime < 30
    assert not any(psutil.pid_exists(int(Path(f"pid{rank}").read_text())) for rank in range(2))


def test_a_batch_that_the_devices_cannot_share_gets_a_message(tiny_run, refusal):
    assert "multiple of 4" in refusal("train", *tiny_run("train.devices=4"))
