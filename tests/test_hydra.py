"""Hydra's own flags and keys: each works, or gets one message."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import gipl
from gipl.cli import main
from gipl.config.compose import compose


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("--cfg job --resolve shots=3", "shots: 3"),
        ("--cfg job --package threshold", "accept_threshold: 0.6"),
        ("--cfg hydra hydra/launcher=slurm", "timeout_min: 240"),
        ("--info searchpath", "conf"),
        ("--info", "Defaults List"),
        ("--hydra-help", "--config-dir"),
        ("-h", "multirun: ablation"),
    ],
)
def test_a_flag_that_shows_something(arguments, shown, capsys):
    main(["train", *arguments.split()])
    assert shown in capsys.readouterr().out
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("arguments", [["--version"], ["train", "--version"]])
def test_the_version(arguments, capsys):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert (stop.value.code, capsys.readouterr().out) == (0, f"gipl {gipl.__version__}\n")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("hydra.run.dir=there", "output_dir=DIR"),
        ("-m hydra.sweep.dir=there", "output_dir=DIR"),
        ("hydra.job.chdir=true", "stays in the working folder"),
        ("hydra.searchpath=[file://x]", "--config-dir"),
        ("-m hydra/sweeper=ax", "There is no hydra/sweeper=ax"),
        ("-m detector.lr=interval(0.1,0.2)", "Add hydra/sweeper=optuna"),
        ("-m hydra.sweeper.n_trials=3", "Add hydra/sweeper=optuna"),
        ("-m hydra.launcher.jobs=2", "Add hydra/launcher=local"),
        ("-m hydra/launcher=local hydra.launcher.jobs=0", "jobs=0 is not valid"),
        ("-m hydra/launcher=slurm,basic", "one launcher"),
        ("hydra.launcher.partition=gpu", "Add hydra/launcher=slurm"),
        ("hydra/launcher=slurm hydra.launcher.nodes=2", "set train.devices"),
        ('hydra/launcher=slurm hydra.launcher.qos="a\'b"', "It should be text without quotes"),
        ("--config-dir nowhere", "not a folder"),
        ("--config-name nothing", "nothing"),
        ("--resolve", "Add --cfg job"),
        ("--cfg job shots=1,5", "Ambiguous"),
        ("--experimental-rerun x", "give its command again"),
        ("-sc install=csh", "install=bash"),
        ("logger=wandb logger.project=a/b", "logger.project=a/b is not valid. W&B takes none of"),
        ("dataset.domain=''", "It should have at least 1 character"),
        ("train=3", "train=3 is not valid. It should be a section"),
        ("~detector", "detector._target_ is needed"),
        ("shots=range(1,x)", "range"),
        ("detector=hf", "Add detector.weights=ID"),
    ],
)
def test_a_flag_or_key_that_cannot_be_followed_gets_one_message(refusal, arguments, said):
    assert said in refusal("train", *arguments.split())
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("text", ["name: [", "a: 1\na: 2", "é".encode("utf-16"), "3"])
def test_a_broken_yaml_file_gets_one_message(refusal, text):
    Path("conf/augment").mkdir(parents=True)
    Path("conf/augment/bad.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert "bad" in refusal("train", "--config-dir", "conf", "augment=bad")


def test_a_file_that_replaces_a_built_in_one_cannot_also_build_on_it(refusal):
    Path("conf/augment").mkdir(parents=True)
    Path("conf/augment/ets.yaml").write_text("defaults: [ets]")
    assert "give yours another name" in refusal("train", "--config-dir", "conf", "augment=ets")


def test_submitit_slurm_is_another_name_for_slurm():
    ours, theirs = (compose([f"hydra/launcher={name}", "hydra.launcher.qos=x"]) for name in ("slurm", "submitit_slurm"))
    assert ours.slurm == theirs.slurm
    assert ours.slurm.qos == "x"


def test_tab_completion_works_in_bash():
    lines = {
        "gipl tr": "train",
        "gipl train detector=gl": "detector=glip detector=glip_large",
        "gipl train -m seed=0,1 threshold.acc": "threshold.accept_threshold=",
        "gipl check dataset=yo": "dataset=yolo",
    }
    script = 'eval "$(gipl -sc install=bash)"; complete -p gipl >/dev/null || exit 1\n' + "".join(
        f'COMP_LINE="{line}" COMP_CWORD={line.count(" ")}; hydra_bash_completion; echo "${{COMPREPLY[@]}}"\n'
        for line in lines
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env={**os.environ, "PATH": path})
    assert (done.stdout.splitlines(), done.stderr) == (list(lines.values()), "")


def test_a_swept_number_reaches_the_settings_that_refer_to_it():
    Path("mine").mkdir()
    Path("mine/own.yaml").write_text(
        "defaults: [config, _self_]\nlora: {alpha: '${lora.rank}'}\noutput_dir: out${seed}"
    )
    runs = compose(["seed=1,2", "lora.rank=4,8", "detector.nms=0.4"], [Path("mine")], "own", multirun=True).runs
    found = [(one.output_dir, one.lora.alpha, one.detector.nms) for _, one in runs]
    assert found == [(f"out{seed}", rank, 0.4) for seed in (1, 2) for rank in (4, 8)]
