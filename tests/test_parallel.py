import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import tiny
import torch
from outcomes import everything, leftovers, results

from gipl.cli import main
from gipl.tracking import overview

LOCAL = ["hydra/launcher=local", "hydra.launcher.jobs=2"]
pytestmark = pytest.mark.usefixtures("own_classes")


def in_training():
    """The process of each run that is in its round."""
    found = map(tiny.read, Path("outputs").glob("*/status.json"))
    return [status["process"]["pid"] for status in found if status.get("progress", "").startswith("Training round")]


def test_runs_go_two_at_a_time_stop_in_good_order_and_end_as_a_serial_sweep(tiny_run, capsys, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))
    method = [
        "threshold.accept_threshold=0.5,0.6,0.7",
        "train.steps=20",
        "branch.rounds=3",
        "+callbacks.slow._target_=own_classes.Slow",
    ]
    Path("slow").touch()
    sweep = ["train", "-m", *tiny_run(*method)]
    with subprocess.Popen([sys.executable, "-m", "gipl", *sweep, *LOCAL], start_new_session=True) as terminal:
        while len(set(pids := in_training())) < 2:
            assert terminal.poll() is None
            time.sleep(0.02)
        os.killpg(terminal.pid, signal.SIGINT)
    assert (terminal.returncode, [pid for pid in pids if psutil.pid_exists(pid)]) == (130, [])
    assert len(list(Path("outputs/stages").glob("rounds-*.checkpoint"))) == 2

    Path("slow").unlink()
    main([*sweep, *LOCAL])
    assert "Doing 2 runs at a time" in (said := capsys.readouterr().out)
    main([*sweep, "output_dir=serial"])
    assert "Run 3 of 3, about 0:00:" in capsys.readouterr().out
    assert "Run 2 of " in said
    assert everything("outputs") == everything("serial")
    assert (len(results()), leftovers("outputs")) == (3, [])
    assert not any("Waiting" in path.read_text() for path in Path("outputs").glob("*/run.log"))


def test_a_run_that_fails_or_whose_process_dies_stops_no_other(tiny_run, refusal):
    sweep = tiny_run("branch=finetune", "detector.lr=0.5,1e30,1e-4", "+callbacks.dying._target_=own_classes.Dying")
    said = refusal("train", "-m", *sweep, *LOCAL)
    assert all(words in said for words in ("2 of 3 runs did not", "Its process died", "not finite"))
    assert len(results()) == 1


def test_the_time_left_follows_the_runs_that_have_ended(monkeypatch):
    times = iter([0, 0, 60, 60])
    monkeypatch.setattr(overview, "time", type("Clock", (), {"monotonic": lambda: next(times)}))
    countdown = overview.Countdown(12, at_once=2)
    assert (countdown.start(), countdown.start()) == ("Run 1 of 12", "Run 2 of 12")
    countdown.end()
    assert countdown.start() == "Run 3 of 12, about 0:05:00 left"
