import shlex
from pathlib import Path

import pytest
import tiny
from outcomes import results, trained

from gipl.cli import main

SEARCH = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.sampler.n_startup_trials=2"]
SAME = "dataset.train=annotations/train.json dataset.val=annotations/test.json dataset.test=annotations/test.json"


def test_a_search_shares_stages_scores_on_val_goes_on_and_is_reported(tiny_run, data, capsys):
    tiny.write_split(data, "val", 3)
    space = ["detector.lora_lr=tag(log,interval(1e-4,1e-1))", "lora.rank=range(2,9,2)"]
    command = ["train", "-m", *tiny_run("branch=finetune"), *SEARCH, *space]
    main(command)
    first = tiny.read("outputs/search.json")
    assert (len(results()), len(trained("outputs", "finetune"))) == (4, 1)
    assert {result["data"]["scored_split"] for result in results()} == {"val"}
    assert {result["config"]["lora"]["rank"] for result in results()} <= {2, 4, 6, 8}
    assert first["best"]["score"] == max(result["metrics"]["AP50"] for result in results())

    capsys.readouterr()
    main([*command, "hydra.sweeper.n_trials=5"])
    said = capsys.readouterr().out
    assert (tiny.read("outputs/search.json")["trials"][:4], said.count("Finished already")) == (first["trials"], 4)
    main(["report", "outputs"])
    page = Path("outputs/report/report.html").read_text()
    assert all(trial["folder"] in page for trial in first["trials"])

    main(shlex.split(next(line for line in said.splitlines() if line.startswith("  gipl train")))[1:])
    [tested] = [result for result in results() if result["data"]["scored_split"] == "test"]
    assert all(stage["reused"] for stage in tested["stages"])


def test_a_failed_trial_stops_no_other(tiny_run):
    overrides = tiny_run("branch=finetune", "dataset.holdout=0.25", "detector.lr=1e30,1e-4")
    main(["train", *overrides, *SEARCH, "hydra.sweeper.n_jobs=2"])
    found = tiny.read("outputs/search.json")
    assert found["best"]["overrides"] == ["detector.lr=0.0001"]
    assert {trial["score"] is None for trial in found["trials"]} == {True, False}


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("lora.rank=2,4 eval.split=test", "cannot optimise the score on eval.split=test"),
        ("lora.rank=2,4 eval.split=rest,test", "cannot optimise the score on eval.split=test"),
        ("lora.rank=2,4 hydra.sweeper.metric=test/AP50", "cannot optimise the test score"),
        ("lora.rank=2,4", "Add dataset.holdout=0.2"),
        (f"lora.rank=2,4 {SAME}", "also test images"),
        ("eval.split=rest", "nothing to search"),
        ("eval.split=rest seed=0,1", "scored on different images"),
        ("eval.split=rest detector.lora_lr=interval(0.1,0.2)", "would have no effect"),
        ("eval.split=rest threshold.accept_threshold=interval(0.5,2)", "is not valid"),
        ("eval.split=rest detector.lr=tag(log,interval(0,1))", "start above 0"),
        ("eval.split=rest lora.rank=2,4 hydra.sweeper.direction=minimize", "direction=minimize is not valid"),
        ("eval.split=rest lora.rank=2,4 hydra.sweeper.storage=x", "needs no storage"),
        ("eval.split=rest lora.rank=2,4 hydra/launcher=slurm hydra.launcher.wait=false", "Remove hydra.launcher.wait"),
        ("eval.split=rest branch=generative generator=qwen generator.per_image=1,2", "buy images of its own"),
    ],
)
def test_a_search_that_would_mislead_or_fail_is_refused_before_any_trial(tiny_run, refusal, overrides, said):
    assert said in refusal("train", "-m", *tiny_run(*overrides.split()), *SEARCH)
    assert not list(Path().rglob("status.json"))
