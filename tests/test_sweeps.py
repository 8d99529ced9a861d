import contextlib
import errno
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tiny
from filelock import FileLock
from outcomes import everything, leftovers, results, trained

from gipl.cli import main
from gipl.errors import UserError
from gipl.execution.run import run
from gipl.store import locks
from gipl.store.status import HEARTBEAT_TIMEOUT, Status, this_process, write_status
from gipl.sweep.waves import waves

SWEEP = ("seed=0,1", "threshold.score=0.02", "branch.rounds=2", "lora.rank=0,2", "train.save_every=0")


@pytest.fixture(scope="module")
def processes():
    """New processes that have torch imported already."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["gipl.sweep.launch", "gipl.execution.scoring", "gipl.detectors.owlvit"])
    return context


def run_until(arguments, events):
    """Die by SIGKILL just before the process opens or renames a draft for the nth time."""

    def count(event, details):
        nonlocal events
        if event in ("open", "os.rename") and ".draft-" in str(details[0]) and not (events := events - 1):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    main(arguments)


def run_with_useless_locks(arguments):
    FileLock.acquire = lambda *_, **__: contextlib.nullcontext()
    main(arguments)


def status_lines(capsys, output="outputs"):
    capsys.readouterr()
    main(["status", output])
    return capsys.readouterr().out


def test_a_sweep_killed_ten_times_ends_as_an_undisturbed_one(tiny_run, processes, capsys):
    sweep, rng = ["train", "-m", *tiny_run(*SWEEP)], random.Random(0)
    main([*sweep, "output_dir=undisturbed"])
    finished = []
    for _ in range(10):
        process = processes.Process(target=run_until, args=(sweep, rng.randint(30, 150)))
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert all(tiny.read(path) is not None for path in Path("outputs").rglob("[!.]*.json"))
        assert "running" not in status_lines(capsys)
        finished.append(len(results()))
    assert finished[0] == 0 < finished[-1], "the kills should be spread over the sweep"
    main(sweep)
    assert everything("outputs") == everything("undisturbed")
    assert leftovers("outputs") == []


@pytest.mark.parametrize("target", [main, run_with_useless_locks], ids=["locks", "locks that do nothing"])
def test_two_copies_of_a_sweep_end_as_one_would(tiny_run, processes, target):
    sweep = ["train", "-m", *tiny_run(*SWEEP)]
    copies = [processes.Process(target=target, args=(sweep,)) for _ in range(2)]
    for copy in copies:
        copy.start()
    for copy in copies:
        copy.join()
    assert [copy.exitcode for copy in copies] == [0, 0]
    main([*sweep, "output_dir=undisturbed"])
    assert everything("outputs") == everything("undisturbed")
    if target is main:
        logs = "".join(path.read_text() for path in Path("outputs").glob("*/run.log"))
        assert (logs.count("Fine-tuning: 3/3"), logs.count("Loading the detector")) == (2, 4)


def test_each_value_of_the_accept_threshold_gets_its_own_folder_and_they_share_the_warm_up(tiny_run):
    main(["train", "-m", *tiny_run("threshold.accept_threshold=0.01,0.2,0.6")])
    counts = {one["config"]["threshold"]["accept_threshold"]: one["rounds"][0]["pseudo_boxes"] for one in results()}
    assert counts[0.01] > counts[0.2] >= counts[0.6]
    assert len(trained("outputs", "warmup")) == 1
    main(["report", "outputs"])
    assert "pseudo-labels, threshold.accept_threshold=0.2" in Path("outputs/report/methods.csv").read_text()


def test_a_lock_that_is_held_too_long_or_cannot_be_had_is_done_without(tmp_path, monkeypatch):
    entered = []
    with locks.lock_for(tmp_path / "work", 0):
        with pytest.raises(locks.Busy), locks.lock_for(tmp_path / "work", 0):
            entered.append("impatient")
        with locks.lock_for(tmp_path / "work", 0.1):
            entered.append("late")

    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", unsupported)
    with locks.lock_for(tmp_path / "work", 0):
        entered.append("unlocked")
    assert entered == ["late", "unlocked"]


def test_a_full_disk_gets_one_message_and_the_rerun_succeeds(tiny_run, refusal, need, capfd):
    sweep, disk = ["train", "-m", *tiny_run(*SWEEP)], Path("outputs").resolve()
    main([*sweep, "output_dir=undisturbed"])
    size = sum(path.stat().st_size for path in Path("undisturbed").rglob("*"))
    disk.mkdir()
    need(subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", disk]).returncode == 0, "root, to mount")
    try:
        for share in (0.001, 0.03, 0.07, 0.12, 0.2, 0.5):
            subprocess.run(["mount", "-o", f"remount,size={int(size * share)}", disk], check=True)
            said = refusal(*sweep)
            assert all(words in said for words in ("No space left on device: outputs/", "free space"))
            assert ".draft" not in said
        subprocess.run(["mount", "-o", f"remount,size={3 * size}", disk], check=True)
        main(sweep)
        assert everything("outputs") == everything("undisturbed")
        assert "Traceback" not in "".join(capfd.readouterr())
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_six_results_come_from_two_fine_tunes_and_each_baseline_is_scored_once(tiny_run, capsys):
    sweep = ["train", "-m", *tiny_run("branch=finetune", "shots=1,5", "lora.rank=0,4,8")]
    main([*sweep, "dry_run=true"])
    out = capsys.readouterr().out
    assert out.count("to do, shared by 3 runs") == 6
    assert "6 runs: 0 finished, 6 to do, with 6 stages to train, of 18 steps" in out
    assert not Path("outputs").exists()

    main(sweep)
    assert (len(results()), len(trained("outputs", "finetune"))) == (6, 2)
    assert "Predicting before" not in capsys.readouterr().out
    plain = {r["config"]["shots"]: r["metrics"] for r in results() if not r["config"]["lora"]["rank"]}
    starts = [(r["baselines"]["start"], plain[r["config"]["shots"]]) for r in results() if r["config"]["lora"]["rank"]]
    assert len(starts) == 4
    assert all(all(start[name] == metrics[name] for name in ("AP50", "AP", "per_class")) for start, metrics in starts)

    main([*sweep, "dry_run=true"])
    assert "6 runs: 6 finished, 0 to do" in capsys.readouterr().out


def test_a_setting_that_cannot_affect_a_run_does_not_multiply_it(tiny_run, capsys):
    main(["train", "-m", *tiny_run("branch=finetune,pseudo", "threshold.score=0.4,0.6"), "dry_run=true"])
    assert "3 runs for 4 combinations of settings: 0 finished, 3 to do, with 3 stages" in capsys.readouterr().out
    main(["train", "-m", *tiny_run("branch=zero_shot,finetune", "lora.rank=0,4"), "dry_run=true"])
    assert "3 runs for 4 combinations" in capsys.readouterr().out


def test_runs_that_share_a_stage_are_queued_after_the_shortest_of_them(plan):
    ranks = [plan("branch=finetune", f"lora.rank={rank}", f"seed={seed}") for rank in (4, 0) for seed in (0, 1)]
    rounds = [plan("threshold.score=0.5", f"lora.rank={rank}") for rank in (4, 8, 0)]
    alone = plan("branch=finetune", "lora=direct", "lora.rank=4")
    assert waves([*rounds, *ranks, alone]) == [[*ranks[2:], alone], [*ranks[:2], rounds[2]], rounds[:2]]


def test_a_failed_run_stops_no_other_and_every_failure_is_listed(tiny_run, refusal, capsys):
    said = refusal("train", "-m", *tiny_run("branch=finetune", "detector.lr=1e30,1e-4,1e29"))
    assert "2 of 3 runs did not finish" in said
    assert (said.count("not finite"), said.count("run.log"), len(results())) == (2, 2, 1)
    shown = status_lines(capsys)
    assert "3 runs: 1 finished, 2 failed" in shown
    assert all(Path(line.split("Log: ")[1]).is_file() for line in shown.splitlines() if "Log: " in line)
    assert (shown.count("not finite"), shown.count("Log: ")) == (2, 2)


def test_an_image_that_changes_during_a_sweep_is_not_learned_under_its_old_key(plan, data):
    planned = plan("shots=all")
    with (data / "train/train_3.png").open("ab") as image:
        image.write(b"\0")
    with pytest.raises(UserError, match=r"(?s)changed since the command began.*train_3"):
        run(planned, 0)
    assert not planned.store.exists()


def test_status_believes_a_run_only_while_its_process_shows_signs_of_life(train, capsys):
    run = train("branch=zero_shot")
    (run / "result.json").unlink()
    assert "missing" in status_lines(capsys, str(run.parent))

    def shown(state="running", silent=0, **process):
        status = Status(state=state, progress="Fine-tuning: 2/3", process=this_process().model_copy(update=process))
        write_status(run, status)
        os.utime(run / "status.json", (time.time() - silent,) * 2)
        return status_lines(capsys, str(run.parent))

    assert shown(silent=2 * HEARTBEAT_TIMEOUT).startswith(f"running   {run.name}  Fine-tuning: 2/3")
    assert shown("queued").startswith("queued")
    assert "ended unexpectedly (Fine-tuning: 2/3)" in shown(born=0)  # its id has gone to another process
    assert shown(host="elsewhere", silent=HEARTBEAT_TIMEOUT / 2).startswith("running")
    assert shown(host="elsewhere", silent=2 * HEARTBEAT_TIMEOUT).startswith("failed")


@pytest.mark.parametrize("command", ["status", "report"])
def test_the_wrong_folder_gets_a_message_that_names_the_right_one(train, refusal, command):
    run = train("branch=zero_shot")
    assert "not a folder" in refusal(command, "nowhere")
    wrong = [run.parent.parent, run][: 1 if command == "report" else 2]  # a run has a report of its own
    assert all(refusal(command, folder).endswith(f"\n  {run.parent}") for folder in wrong)
    tiny.edit(run / "result.json", lambda result: result.pop("identity"))
    assert command == "status" or "lacks identity" in refusal(command, run.parent)
    [record] = run.parent.glob("sweeps/*.json")
    record.write_text("{")
    assert f"{record} is damaged" in refusal(command, run.parent)
