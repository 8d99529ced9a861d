"""A stored file that is damaged, empty or missing is made again or refused, and never used."""

import shutil
from pathlib import Path

import pytest
import tiny
from outcomes import everything

from gipl.cli import main
from gipl.errors import UserError
from gipl.hub.weights import fetch
from gipl.nn import feature_cache


def replaced(path, content):
    path.unlink()  # so that its other hard links stay whole
    path.write_bytes(content)


def zeroed(path):
    content = path.read_bytes()
    start, count = len(content) * 3 // 4, max(1, len(content) // 8)
    replaced(path, content[:start] + bytes(count) + content[start + count :])


DAMAGE = {"zeroed": zeroed, "empty": lambda path: replaced(path, b""), "missing": Path.unlink}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("overrides", "patterns"),
    [
        (
            ["lora.rank=2"],
            ["warmup-*/changes.*", "rounds-*/round_1.json", "lora-*/earlier.*", "scores-*", "features/*"],
        ),
        (["lora.rank=2"], ["warmup-*/model.json", "rounds-*/curve.json", "lora-*/stage.json"]),
        (["dataset.tile=64", "branch=finetune"], ["finetune-*/checksums.json", "tiles/*/*"]),
    ],
    ids=["tensors and labels", "records", "tiles"],
)
def test_damaged_stage_files_are_rebuilt(tiny_run, overrides, patterns, damage):
    command = ["train", *tiny_run(*overrides)]
    main(command)
    before = everything("outputs")
    shutil.rmtree(Path("outputs", *before))
    for pattern in patterns:
        paths = list(Path("outputs/stages").glob(pattern))
        assert paths, pattern
        for path in paths:
            DAMAGE[damage](path)
    feature_cache._IN_MEMORY.clear()
    main(command)
    assert everything("outputs") == before


def test_a_score_that_is_still_a_number_is_not_trusted(tiny_run):
    main(command := ["train", *tiny_run("branch=finetune", "eval.baselines=zero_shot")])
    before = everything("outputs")
    shutil.rmtree(Path("outputs", *before))
    for path in Path("outputs/stages").glob("scores-*"):
        path.write_text(path.read_text().replace('"AP50": ', '"AP50": 9'))
    main(command)
    assert everything("outputs") == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda run: shutil.rmtree(run / "model"),
        lambda run: (run / "model/earlier.safetensors").unlink(),
        lambda run: replaced(run / "predictions.json", b""),
    ],
    ids=["no model", "part of it", "no predictions"],
)
def test_a_run_that_has_lost_files_is_not_finished_but_keeps_its_score(tiny_run, capsys, damage):
    main(command := ["train", *tiny_run("branch=finetune", "lora.rank=2")])
    before = everything("outputs")
    damage(run := Path("outputs", *before))
    capsys.readouterr()
    main(["status", "outputs"])
    assert "1 run: 1 incomplete" in capsys.readouterr().out
    main(["report", "outputs"])
    assert repr(tiny.read(run / "result.json")["metrics"]["AP50"]) in Path("outputs/report/runs.csv").read_text()
    main(command)
    assert everything("outputs") == before


def test_the_same_command_restores_a_model_that_is_damaged_in_place(tiny_run, capsys):
    main(command := ["train", *tiny_run("branch=finetune")])
    before = everything("outputs")
    with Path("outputs", *before, "model/changes.safetensors").open("r+b") as file:  # and so is its stage's
        file.seek(-500, 2)
        file.write(bytes(400))
    main([*command, "dry_run=true"])
    assert "0 finished, 1 to do, with 1 stage" in capsys.readouterr().out
    main(command)
    assert everything("outputs") == before


def test_downloaded_weights_are_checked_against_the_hubs_digest(tiny_weights):
    weights, blob = shutil.copytree(tiny_weights("owlvit"), Path("weights")), Path("blobs", "0" * 64).resolve()
    blob.parent.mkdir()
    (weights / "model.safetensors").rename(blob)
    (weights / "model.safetensors").symlink_to(blob)
    with pytest.raises(UserError, match=f"are damaged. Delete {blob}"):
        fetch("./weights")
