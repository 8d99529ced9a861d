"""The papers' recipes: their presets, the choice of a checkpoint, batches in parts, and the published figures."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from layouts import as_dior, as_dota
from outcomes import everything, outcome, results, rows_of, trained
from safetensors.torch import load_file

from gipl.cli import main
from gipl.training import keep_best

SELECTING = ("branch=finetune", "select.split=train", "shots=1")


def test_each_preset_picks_its_papers_recipe(config):
    for name, split in {"dota": "train", "dior": "val"}.items():
        paper = config(f"dataset={name}")
        assert (paper.detector.name, paper.shot, paper.branch.name) == ("diffusiondet", "image", "finetune")
        assert (paper.detector.epochs, paper.eval.max_detections) == (300, 300)
        assert (paper.select.split, paper.select.checkpoints) == (split, 10)
    assert (config("dataset=carpk").detector.name, config("dataset=carpk").branch.name) == ("glip_large", "pseudo")
    for name in ("ruod", "cardd"):
        paper = config(f"dataset={name}")
        assert (paper.detector.name, paper.augment.mosaic, paper.augment.mixup) == ("grounding_dino_base", 0.6, 0.3)
    assert config("detector=owlvit", "dataset=dota").detector == config().detector


@pytest.mark.parametrize(
    ("overrides", "split"),
    [("select.split=val", "val"), ("select.split=train", "train"), ("select.split=val eval.split=val", "train")],
)
def test_the_selection_images_are_seeded_capped_and_neither_support_nor_scored(plan, data, overrides, split):
    tiny.write_split(data, "val", 5)
    tasks = [plan(*SELECTING, *overrides.split(), "select.images=3", f"seed={seed}").task for seed in (0, 0, 1)]
    names = [[image.name for image in task.selection] for task in tasks]
    assert names[0] == names[1] != names[2]
    assert [name.partition("_")[0] for name in names[0]] == [split] * 3
    assert not {image.name for image in (*tasks[0].support.images, *tasks[0].scored.images)} & set(names[0])


def test_without_a_spare_image_the_last_checkpoint_is_kept_and_the_run_says_so(train):
    result = tiny.read(train(*SELECTING, "shots=all") / "result.json")
    assert (result["data"]["selection_images"], result["stages"][0]["kept_step"]) == (0, 3)
    assert any("keeps its last" in note for note in result["data"]["notes"])


def test_the_best_checkpoint_is_the_baseline_and_the_start_of_lora(train, monkeypatch):
    scores, weights, detect = iter([1, 2, 9, 3, 9, 4, 0, 0, 8, 5]), [], keep_best.detect

    def noting(runner, *arguments):
        weights.append(runner.detector.class_offsets.detach().clone())
        return detect(runner, *arguments)

    monkeypatch.setattr(keep_best, "detect", noting)
    monkeypatch.setattr(keep_best, "coco_scores", lambda *_: {"AP50": next(scores)})
    run = train(*SELECTING, "train.steps=25", "lora.rank=2", "eval.baselines=finetune", "select.images=4")
    result = tiny.read(run / "result.json")
    finetune, lora = result["stages"]
    assert [entry["step"] for entry in finetune["checkpoints"]] == [3, 5, 8, 10, 13, 15, 18, 20, 23, 25]
    assert (finetune["kept_step"], lora["checkpoints"], result["data"]["selection_images"]) == (13, [], 4)
    [kept] = run.parent.glob("stages/finetune-*/changes.safetensors")
    assert load_file(kept)["class_offsets"].equal(weights[4])
    assert not weights[4].equal(weights[-1])
    assert (run / "model/earlier.safetensors").samefile(kept)
    assert result["identity"]["before"]["start"] == result["identity"]["baseline"]


def test_the_selection_labels_are_in_the_key_and_the_test_labels_are_not(plan, data):
    tiny.write_split(data, "val", 2)
    keys = []
    for split in ("test", "val", None):
        keys.append(plan(*SELECTING, "select.split=val").final.key)
        if split:
            tiny.edit(data / f"annotations/{split}.json", lambda file: file["annotations"].pop())
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("nth", [2, 4], ids=["in the middle", "at the last step"])
def test_a_run_stopped_while_it_judges_ends_the_same(tiny_run, monkeypatch, nth):
    overrides = tiny_run(*SELECTING, "train.steps=4", "train.accumulate=2", "augment=ets")
    scores, step_scores = [5, 9, 1, 2], []

    def stopping(*_):
        if stops and len(step_scores) == nth - 1:
            signal.raise_signal(stops.pop())
        step_scores.append(scores[len(step_scores) % 4])
        return {"AP50": step_scores[-1]}

    monkeypatch.setattr(keep_best, "coco_scores", stopping)
    stops = [signal.SIGTERM]
    with pytest.raises(SystemExit):
        main(["train", *overrides])
    assert len(step_scores) == nth - 1
    for output in ("outputs", "undisturbed"):
        main(["train", *overrides, f"output_dir={output}"])
    assert everything("outputs") == everything("undisturbed")
    assert [(stage["resumed_at"], stage["kept_step"]) for stage in results()[0]["stages"]] == [(nth, 2)]


def test_checkpointing_changes_nothing_and_parts_must_be_even(train, tiny_run, refusal):
    common = ("branch=finetune", "train.precision=float32", "detector.freeze=[]")
    plain, saving = train(*common), train(*common, "train.checkpointing=true")
    assert (plain.name, outcome(plain)) == (saving.name, outcome(saving))
    assert "train.accumulate=3 cannot share" in refusal("train", *tiny_run("train.accumulate=3"))


def test_the_lora_papers_command_makes_its_table_beside_the_published_figures(read, data, tiny_weights, capsys):
    shapes = read(data)
    as_dior(replace(shapes, classes=("ship", "bridge")), Path("data/dior"))
    splits = {"train": shapes.splits["train"], "val": shapes.splits["test"]}
    as_dota(replace(shapes, classes=("ship", "bridge"), splits=splits), Path("data/dota"))
    small = [f"detector.weights={tiny_weights('diffusiondet')}", "detector.image_size=64", "detector.batch_size=1"]
    sweep = ["-m", "shots=1,5", "dataset=dota,dior", "lora.rank=4,128", "detector.proposals=20"]
    main(["train", *sweep, *small, "train.steps=2"])
    assert (len(results()), len(trained("outputs", "finetune"))) == (8, 4)

    main(["report", "outputs"])
    table = rows_of("outputs/report/lora.csv")
    assert [list(row.values())[:2] for row in table] == [["dior", "1"], ["dior", "5"], ["dota", "1"], ["dota", "5"]]
    assert all(
        row[f"{column} n"] == "1" for row in table for column in ("baseline", "after, rank 4", "after, rank 128")
    )
    rows = rows_of("outputs/report/published.csv")
    assert len(rows) == 12
    assert [(row["method"], row["published AP50"], row["your AP50 mean"]) for row in rows[6:9]] == [
        ("plain fine-tune", "4.23", table[2]["baseline mean"]),
        ("fine-tune, then LoRA rank 4", "4.89", table[2]["after, rank 4 mean"]),
        ("fine-tune, then LoRA rank 128", "4.97", table[2]["after, rank 128 mean"]),
    ]
    assert "were not measured here" in capsys.readouterr().out
