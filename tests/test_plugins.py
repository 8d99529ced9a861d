"""The user's own classes and YAML files, under --config-dir."""

import csv
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest
import tiny
import yaml
from outcomes import everything, results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gipl
from gipl.cli import main
from gipl.config.paths import HOME

GRID = {"defaults": ["hf", "_self_"], "name": "grid", "_target_": "mine.Grid", "width": 8}
FILES = {
    "detector/grid": GRID,
    "generator/brighter": {"name": "brighter", "_target_": "mine.Brighter", "bits": 3, "per_image": 1},
    "threshold/corner": {"_target_": "mine.Corner", "label": 1},
    "callbacks/note": {"note": {"_target_": "mine.Note", "file": "steps.txt"}},
}


@pytest.fixture
def own(tiny_run):
    """The arguments for a tiny run with the user's folder."""
    for name, content in FILES.items():
        tiny.write(Path("conf", f"{name}.yaml"), content)
    shutil.copy(Path(__file__).with_name("own_classes.py"), "conf/mine.py")
    yield lambda *more: ["train", "--config-dir", "conf", *tiny_run(*more)]
    for name in ("mine", "relative_threshold"):
        sys.modules.pop(name, None)


def rows(name):
    return list(csv.DictReader(Path(f"outputs/report/{name}.csv").read_text().splitlines()))


def test_the_worked_example_can_be_swept_and_reported_beside_the_default(own, tiny_run):
    main(
        [
            "train",
            "--config-dir",
            str(HOME / "examples"),
            "-m",
            *tiny_run("threshold=relative", "threshold.ratio=0.2,0.99"),
        ]
    )
    counts = {r["config"]["threshold"]["ratio"]: r["rounds"][0]["pseudo_boxes"] for r in results()}
    assert counts[0.2] > counts[0.99]
    main(["train", *tiny_run()])
    sys.modules.pop("relative_threshold")
    main(["report", "outputs"])
    assert [row["method"] for row in rows("methods")] == [
        "pseudo-labels",
        "pseudo-labels by RelativeThreshold, threshold.ratio=0.2",
        "pseudo-labels by RelativeThreshold, threshold.ratio=0.99",
    ]
    assert "relative_threshold" not in sys.modules


def test_a_detector_a_generator_and_a_labeller_of_the_users_own_make_one_run(own, data, refusal, capsys):
    main(own("detector=grid", "detector.weights=null", "branch=both", "generator=brighter", "threshold=corner"))
    [result], [run] = results(), Path("outputs").glob("*_grid_both_brighter_*")
    assert result["total_weights"] == 8 * (3 * 64 + 1) + 16 + 6 * 9
    assert (result["generated"]["kept"], result["generated"]["boxes"]) == (4, 4)
    assert result["rounds"][0]["per_class"] == {"red_square": 0, "blue disc": 4}
    assert "--allow mine.Grid --config-dir=conf" in capsys.readouterr().out

    # As someone else's run: nothing imports its class until the user says so.
    del sys.modules["mine"]
    Path("imported").unlink()
    predict = ["predict", str(run), str(data / "test"), "--out", "found", "--min-score", "0", "--config-dir", "conf"]
    assert "add --allow mine.Grid" in refusal(*predict, "--allow", "mine.Other")
    with pytest.raises(gipl.UserError, match="would run its code"):
        gipl.load(run, config_dir="conf")
    for command in ("report", "status"):
        main([command, "outputs"])
    assert not Path("imported").exists()
    main([*predict, "--allow", "mine.Grid"])
    own_boxes, again = tiny.read(run / "predictions.json"), tiny.read("found/predictions.json")["annotations"]
    assert [(box["bbox"], box["score"]) for box in own_boxes] == [(box["bbox"], box["score"]) for box in again] != []


def test_editing_the_users_class_makes_a_new_run_and_a_stale_import_is_refused(own, refusal):
    command = own("threshold._target_=mine.Corner")
    main(command)
    source = Path("conf/mine.py")
    source.write_text(source.read_text().replace("[1, 1, 9, 9]", "[1, 1, 19, 19]"))
    assert "reload its module" in refusal(*command)
    del sys.modules["mine"]
    main(command)
    sides = [tiny.read(path)["annotations"][-1]["bbox"][2] for path in Path("outputs").glob("*/labels/round_1.json")]
    assert sorted(sides) == [8, 18]


def test_each_definition_of_a_class_in_a_notebook_makes_a_run_of_its_own(tiny_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
    cell = "import gipl\nclass Mine(gipl.Labeller):\n label = lambda *_: [[gipl.Box((1, 1, 9, 9), 0)] * %d] * 4"
    runs = []
    for boxes in (1, 2):
        exec(cell % boxes, vars(notebook))
        runs += [gipl.train(*tiny_run("threshold._target_=__main__.Mine")) for _ in range(2)]
    assert [run.result["rounds"][0]["pseudo_boxes"] for run in runs] == [4, 4, 8, 8]
    assert len({run.folder for run in runs}) == 2


def test_callbacks_loggers_and_the_optimiser_are_the_users_and_the_run_still_resumes_exactly(own):
    chosen = [
        "+callbacks=note",
        "logger=tensorboard",
        "optimizer._target_=torch.optim.RMSprop",
        "branch=finetune",
        "train.steps=4",
    ]
    chosen += ["schedule._target_=torch.optim.lr_scheduler.StepLR", "+schedule.step_size=1", "+schedule.gamma=0.5"]
    main(own(*chosen, "output_dir=undisturbed"))
    assert [line.split()[0] for line in Path("steps.txt").read_text().splitlines()] == ["RMSprop"] * 4
    [events] = Path("undisturbed").glob("*/logs/finetune/version_0")
    rates = [event.value for event in EventAccumulator(str(events)).Reload().Scalars("train/class_lr")]
    assert rates == pytest.approx([2e-3, 1e-3, 5e-4, 2.5e-4])

    Path("stop").touch()
    with pytest.raises(SystemExit):
        main(own(*chosen))
    main(own(*chosen))
    assert results()[0]["stages"][0]["resumed_at"] > 0
    assert everything("outputs") == everything("undisturbed")


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("threshold._target_=nowhere.Labeller", "there is no module nowhere"),
        ("threshold._target_=mine.Nothing", "has no attribute 'Nothing'"),
        ("threshold._target_=mine.Note", "not a subclass of gipl.pseudo.base.Labeller"),
        ("threshold._target_=Corner", "as in my_module.MyClass"),
        ("threshold=corner +threshold.colour=red", "unexpected keyword argument 'colour'"),
        ("threshold=corner threshold.accept_threshold=0.5", "mine.Corner has no argument accept_threshold"),
        ("threshold=corner branch=finetune", "threshold=corner would have no effect"),
        ("+callbacks.a._target_=mine.Note", "missing 1 required positional argument: 'file'"),
        ("optimizer.nesterov=true", "put + in front"),
        ("+optimizer.moment=1", "unexpected keyword argument 'moment'"),
        ("+callbacks.a._target_=pytorch_lightning.callbacks.EarlyStopping +callbacks.a.monitor=x", "Use select.split"),
        ("+optimizer.eps=-1", "Invalid epsilon"),
    ],
)
def test_a_class_that_cannot_be_used_gets_one_message_before_any_training(own, refusal, overrides, said):
    assert said in refusal(*own(*overrides.split()))
    assert not list(Path().rglob("status.json"))


def test_a_wrong_box_or_an_early_stop_is_an_error_and_not_a_result(own, refusal):
    assert "Corner made a box of class 2" in refusal(*own("threshold=corner", "threshold.label=2"))
    assert "must take all its steps" in refusal(*own("+callbacks.a._target_=mine.Impatient"))
    assert results() == []


def test_the_users_yaml_wins_over_a_built_in_one_in_train_and_check(data, tiny_run, capsys, checked, refusal):
    tiny.write(Path("mine/dataset/cars.yaml"), {"name": "cars", "format": "coco", "root": str(data)})
    assert checked("dataset=cars", "--config-dir", "mine")["classes"] == tiny.CLASSES
    main(["train", "dataset=cars", "--config-dir", "mine", "--cfg", "job"])
    assert yaml.safe_load(capsys.readouterr().out)["dataset"]["root"] == str(data)

    tiny.write(Path("mine/config.yaml"), {"defaults": ["config", "_self_"], "seed": 7})
    assert "--config-name NAME" in refusal("train", "--config-dir", "mine")
    Path("mine/config.yaml").rename("mine/study.yaml")
    main(["train", "-cd", "mine", "-cn", "study", *tiny_run("dry_run=true")])
    assert "seed7" in capsys.readouterr().out
