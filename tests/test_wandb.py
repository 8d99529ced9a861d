import http.server
import json
import os
import struct
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
import wandb
from outcomes import results
from wandb.proto.wandb_internal_pb2 import Record

from gipl.cli import main

BLOCK, HEADER = 32768, 7
KEY = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture(autouse=True)
def _own_wandb(tmp_path, monkeypatch):
    for name in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    yield
    wandb.teardown()


def records(path):
    """A .wandb file is a LevelDB log: a record is split where it would cross into the next block."""
    data, at, parts = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if (left := BLOCK - at % BLOCK) < HEADER:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        parts += data[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (1, 4):  # whole, or the last part
            yield Record.FromString(parts)
            parts = b""


def offline_runs():
    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    runs = []
    for path in Path("outputs/wandb").glob("offline-run-*/*.wandb"):
        found = list(records(path))
        start = next(record.run for record in found if record.HasField("run"))
        runs.append(
            SimpleNamespace(
                start=start,
                files=path.parent / "files",
                config=values(start.config.update),
                history=[values(record.history.item) for record in found if record.HasField("history")],
                summary=values(item for record in found for item in record.summary.update),
                code=next(record.exit.exit_code for record in found if record.HasField("exit")),
            )
        )
    return runs


def test_a_sweep_leaves_one_offline_run_for_each_job_and_the_report_one_more(tiny_run, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    settings = ("threshold.score=0.001,0.3,0.6", "branch.rounds=2", "train.steps=12", "detector.lr=3e-3")
    sweep = ["train", "-m", *tiny_run(*settings, "logger=wandb")]
    main(sweep)
    main(sweep)
    runs = offline_runs()
    assert sorted(run.config["threshold"]["score"] for run in runs) == [0.001, 0.3, 0.6]
    assert len({run.start.run_id for run in runs}) == len({run.summary["AP50"] for run in runs}) == 3
    for run in runs:
        folder = Path("outputs") / run.start.display_name
        result = tiny.read(folder / "result.json")
        assert (run.start.project, run.start.run_group, run.code) == ("gipl", "outputs", 0)
        assert run.config.items() >= result["config"].items()
        assert run.summary["AP50"] == result["metrics"]["AP50"]
        assert run.summary["class AP/blue disc"] == result["metrics"]["per_class"]["blue disc"]["AP"]
        assert run.summary["errors count/missed"] == tiny.read(folder / "analysis.json")["errors"]["missed"]["count"]
        assert any("errors.path" in row for row in run.history)
        losses = [float(line.split(",")[3]) for line in (folder / "curves.csv").read_text().splitlines()[1:]]
        assert [row["train/loss"] for row in run.history if "train/loss" in row] == losses
        counts = [row["rounds/pseudo_boxes"] for row in run.history if "round" in row]
        assert counts == [entry["pseudo_boxes"] for entry in result["rounds"]]

        last = run.history[-1]
        assert [(run.files / name).stat().st_size > 0 for name in last["predictions.filenames"]] == [True] * 3
        drawn = [tiny.read(run.files / image["predicted"]["path"]) for image in last["predictions.all_boxes"] if image]
        shown = [box for box in tiny.read(folder / "predictions.json") if box["score"] >= result["min_score"]]
        scores = [box["scores"]["score"] for image in drawn for box in image["box_data"]]
        assert scores == [box["score"] for box in shown] != []

    main(["report", "outputs", "--wandb"])
    [summary] = [run for run in offline_runs() if run.start.job_type == "report"]
    [panels] = summary.history
    assert summary.start.run_group == "outputs"
    assert (summary.files / panels["plots/thresholds-1.path"]).is_file()
    table = tiny.read(summary.files / panels["tables/cells.path"])
    means = [row[table["columns"].index("AP50 mean")] for row in table["data"]]
    assert means == [result["metrics"]["AP50"] for result in results()]
    assert not any(KEY.encode() in path.read_bytes() for path in Path("outputs").rglob("*") if path.is_file())


def test_a_failure_in_mid_run_loses_nothing_and_the_rerun_sends_the_whole_run(tiny_run, monkeypatch, capsys):
    log, command = wandb.Run.log, ["train", *tiny_run("branch=finetune", "logger=wandb", "logger.group=paper")]

    def failing(self, values):
        if values.get("step") == 2:
            raise ConnectionError("The line went dead")
        log(self, values)

    with monkeypatch.context() as patch:
        patch.setattr(wandb.Run, "log", failing)
        main(command)
    assert "W&B failed: The line went dead" in capsys.readouterr().out
    assert (len(results()), [run.code for run in offline_runs()]) == (1, [1])
    main(command)
    [sent] = [run for run in offline_runs() if run.code == 0]
    assert [row["step"] for row in sent.history if "step" in row] == [1, 2, 3]
    assert sent.start.run_group == "paper"


def test_after_wandb_offline_no_key_is_needed_and_the_run_stays_here(tiny_run, monkeypatch):
    wandb.teardown()
    monkeypatch.delenv("WANDB_MODE")
    subprocess.run([sys.executable, "-m", "wandb", "offline"], check=True, capture_output=True)
    main(["train", *tiny_run("logger=wandb", "branch.rounds=1", "threshold.score=0.001")])
    [run] = offline_runs()
    [labels] = [row["labels.all_boxes"] for row in run.history if "labels.all_boxes" in row]
    assert (run.code, [sorted(image) for image in labels]) == (0, [["given", "pseudo"]] * 4)


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(("key", "said"), [({}, "has no key"), ({"WANDB_API_KEY": KEY}, "cannot be used")])
def test_a_missing_or_wrong_key_stops_the_sweep_before_its_first_run(tiny_run, key, said):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        online = {"WANDB_MODE": "online", "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}", **key}
        command = [sys.executable, "-m", "gipl", "train", *tiny_run("logger=wandb")]
        ran = subprocess.run(command, capture_output=True, text=True, env=os.environ | online, timeout=120)
        server.shutdown()
    [message] = ran.stderr.splitlines()
    assert (ran.returncode, said in message, "wandb login" in message, KEY in message) == (1, True, True, False)
    assert not Path("outputs").exists()
