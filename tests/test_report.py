import csv
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from outcomes import results
from playwright.sync_api import sync_playwright

from gipl.cli import main
from gipl.data.task import Tasks
from gipl.execution.record import write_result
from gipl.planning.plan import plan_run
from gipl.report import page
from gipl.report.latex import escape
from gipl.store.status import Status, write_status
from gipl.sweep.launch import record_sweep

NASTY = "<b>&_%=1+1"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


def table(name):
    with Path(f"outputs/report/{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def column(name, title):
    return [row[title] for row in table(name)]


@pytest.fixture
def study(config, tiny_run, monkeypatch):
    """Record a sweep whose runs have the given scores, without training. A score of None is a failed run."""
    tasks = Tasks()
    monkeypatch.setattr("gipl.store.status._lacking", lambda folder: [])  # such a run has no model to look for

    def record(overrides, scores, start=None, fresh=False, **options):
        base, plans = config(*tiny_run(*overrides.split(), **options)), []
        for seed, score in enumerate(scores):
            settings = base.model_copy(update={"seed": seed})
            plans.append(plan := plan_run(settings, Tasks() if fresh else tasks))
            if score is None:
                write_status(plan.folder, Status(state="failed", error="Out of luck."))
                continue

            def metrics(value, plan=plan):
                per_class = {name: {"AP50": value, "AP": None} for name in plan.task.classes}
                return {"AP50": value, "AP": value / 2, "max_detections": 300, "per_class": per_class}

            before = {name: {**metrics(start[seed]), "trainable_weights": 900} for name in plan.baselines}
            rounds = (
                [{"round": 1, "pseudo_boxes": 10 * seed, "precision": 80, "recall": 10 * seed}]
                if base.has_rounds
                else []
            )
            stages = [{"trainable_weights": 10 * base.lora.rank or 900}]
            hardware = {"device": "cpu", "precision": "float32"}
            write_result(
                plan, stages, metrics=metrics(score), baselines=before, generated=None, rounds=rounds, **hardware
            )
        record_sweep(plans, overrides)
        return plans

    return record


@pytest.fixture
def report(capsys):
    def make(*options):
        capsys.readouterr()
        main(["report", "outputs", *options])
        return " ".join(capsys.readouterr().out.split())

    return make


@pytest.fixture
def typeset(need):
    def text():
        need(shutil.which("pdflatex") and shutil.which("pdftotext"), "the LaTeX packages that .ci/run installs")
        ran = subprocess.run(["pdflatex", "-halt-on-error", "report.tex"], cwd="outputs/report", capture_output=True)
        assert ran.returncode == 0, ran.stdout.decode(errors="replace")[-2000:]
        return subprocess.check_output(["pdftotext", "-layout", "outputs/report/report.pdf", "-"], text=True)

    return text


def test_the_share_of_the_label_gap_is_paired_by_seed_and_summed_over_cells(study, report):
    for shots, one_box, found, all_boxes in [(1, [10, 20], [40, 50], [70, 80]), (2, [50, 0], [70, None], [70, 90])]:
        study(f"shots={shots} branch=finetune", one_box)
        study(f"shots={shots} branch=finetune shot=image", all_boxes)
        study(f"shots={shots} branch=finetune train.equal_steps=true", [1, 2])
        study(f"shots={shots}", found)
        study(f"shots={shots} branch=zero_shot train.steps=3", [5])
    assert "Share of the AP50 label gap recovered" in report()
    shares = [float(share) for share in column("recovered", "pseudo-labels (%)")]
    assert shares == pytest.approx([50, 100, 100 * (30 + 20) / (60 + 20)])
    arms = [name.removesuffix(" mean") for name in table("label_gap")[0] if name.endswith(" mean")]
    assert arms == ["zero-shot", "one box", "one box, equal steps", "pseudo-labels", "all boxes"]
    assert [(row["precision mean"], row["recall mean"]) for row in table("rounds")] == [
        ("80.0", "5.0"),
        ("80.0", "0.0"),
    ]


def rename_classes(data, *names):
    def rename(file):
        for category, name in zip(file["categories"], names, strict=False):
            category["name"] = name

    for split in ("train", "test"):
        tiny.edit(data / f"annotations/{split}.json", rename)


@pytest.fixture
def browser(need):
    with sync_playwright() as playwright:
        chromium = need(shutil.which("chromium"), "Chromium, which .ci/run installs")
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


def texts(tab, name, at=0):
    return tab.locator(f"#{name} tbody tr:visible td:nth-child({at + 1})").all_inner_texts()


def test_the_best_cell_is_marked_and_told_from_the_noise(study, report, browser):
    for shots, plain, pseudo in [(1, [10, 30, 50], [12, 32.1, 51.9]), (2, [40, 50, 60], [49, 39, 59])]:
        study(f"shots={shots} branch=finetune", plain)
        study(f"shots={shots}", pseudo)
    study("shots=1 branch=zero_shot train.steps=3", [5, 5, 5])
    said = report()
    assert "by “pseudo-labels”. It leads “plain fine-tune” by 2.0, which is clear of the seeds' noise." in said
    assert "by “plain fine-tune”. It leads “pseudo-labels” by 1.0, which is within the seeds' noise." in said
    assert r"\textbf{50.0 $\pm$ 10.0 (n=3)}" in Path("outputs/report/report.tex").read_text()
    tab = browser.new_context(java_script_enabled=False, viewport={"width": 400, "height": 800}).new_page()
    tab.goto(Path("outputs/report/report.html").resolve().as_uri())
    assert tab.locator("#methods td.best").all_inner_texts() == ["50.0 ± 10.0 (n=3)", "32.0 ± 20.0 (n=3)"]
    assert tab.locator("#methods td.close").all_inner_texts() == ["5.0 ~ (n=1)", "49.0 ± 10.0 ~ (n=3)"]
    assert texts(tab, "cells", 5)[2] == "+2.0 ± 0.1 * (n=3)"
    assert tab.locator("img").first.get_attribute("alt") == "AP50 against shots per class: shapes"
    assert (tab.locator("input, button").count(), tab.evaluate("document.documentElement.scrollWidth")) == (0, 400)


def test_tables_sort_and_filter(study, report, browser):
    for shots, plain, pseudo in [(1, [9], [100]), (2, [None], [20])]:
        study(f"shots={shots} branch=finetune", plain)
        study(f"shots={shots}", pseudo)
    assert "it takes more seeds to tell that from noise" in report()
    (tab := browser.new_page()).goto(Path("outputs/report/report.html").resolve().as_uri())
    sort = tab.locator("#cells").get_by_role("button", name=re.compile(r"^AP50\W*$"))
    sort.click()
    assert texts(tab, "cells", 3) == ["100.0 (n=1)", "20.0 (n=1)", "9.0 (n=1)", "1 failed"]
    sort.click()
    assert texts(tab, "cells", 3) == ["9.0 (n=1)", "20.0 (n=1)", "100.0 (n=1)", "1 failed"]
    tab.locator("#cells").get_by_label("Filter rows").fill("Pseudo 2")
    assert texts(tab, "cells", 3) == ["20.0 (n=1)"]


@pytest.mark.pages
def test_the_page_shows_what_the_results_say_and_names_stay_text(tiny_run, data, browser, report, typeset):
    rename_classes(data, NASTY, "=1+1")
    settings = ("shot=image", "train.steps=40", "detector.lr=3e-3", "seed=0,1", "branch=finetune,pseudo")
    root = data.rename(NASTY)
    main(["train", "-m", *tiny_run(*settings, "branch.rounds=1", root=root)])
    assert NASTY in report()
    scores = {(r["config"]["branch"]["name"], r["config"]["seed"]): r["metrics"] for r in results()}
    assert len({metrics["AP50"] for metrics in scores.values()}) == 4

    def cell(values, sign=""):
        return f"{statistics.mean(values):{sign}.1f} ± {statistics.stdev(values):.1f} (n=2)"

    expected = [
        [NASTY, branch, *(cell([scores[branch, seed][name] for seed in (0, 1)]) for name in ("AP50", "AP"))]
        for branch in ("finetune", "pseudo")
    ]
    gains = [scores["pseudo", seed]["AP50"] - scores["finetune", seed]["AP50"] for seed in (0, 1)]
    alone = shutil.copy("outputs/report/report.html", Path.cwd() / "alone.html")
    tab, fetched = browser.new_page(), []
    tab.on("request", lambda request: fetched.append(request.url))
    tab.goto(alone.as_uri())
    rows = [row.locator("td").all_inner_texts() for row in tab.locator("#cells tbody tr").all()]
    assert [row[:4] for row in rows] == expected
    assert [row[4].replace(" *", "") for row in rows] == ["", cell(gains, "+")]

    tab.locator("#cells tbody tr").last.get_by_role("link", name="1").click()
    run = tab.locator("details.run[open]")
    own = scores["pseudo", 1]["per_class"][NASTY]
    assert f"{NASTY}\t{own['AP50']:.1f}\t{own['AP']:.1f}" in run.inner_text()
    captions = ["Predictions", "The images with the most mistakes", "The given boxes", "Labels of round 1", "Loss"]
    assert "Duplicate or fragment" in run.locator("table.errors").inner_text()
    assert run.locator("figcaption").all_inner_texts() == captions
    for picture in run.locator("img").all():
        picture.scroll_into_view_if_needed()
        assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 100
    assert tab.locator("b").count() == 0
    assert [url for url in fetched if not url.startswith("data:")] == [alone.as_uri()]

    tab.goto(Path("outputs/report/report.html").resolve().as_uri() + "#run-3")
    tab.locator("details.run[open]").get_by_role("link", name="Its own page").click()
    assert tab.locator("h1").inner_text() == f"AP50 {scores['pseudo', 1]['AP50']:.1f} on {NASTY}"
    assert tab.locator("img").first.get_attribute("alt") == "Predictions"
    assert NASTY in tab.locator("table.confusion").inner_text()

    assert column("cells", "dataset") == [NASTY] * 2
    assert float(column("cells", "AP50 gain mean")[1]) == pytest.approx(statistics.mean(gains))
    assert column("classes", "class")[:2] == [NASTY, "'=1+1"]
    assert re.search(f"{re.escape(NASTY)} +pseudo +{re.escape(NASTY)} ", typeset())


def test_latex_takes_any_name(study, data, report, typeset):
    rename_classes(data, r"[x] \input{names} $#~^`|--", "écrou þ 螺丝 Ж 🔩")
    study("branch=finetune", [10, 20], root=f"'{data.rename('* a')}'")
    report()
    assert re.search(r"\* ?a +" + re.escape(r"[x] \input{names} $#~^`|--"), text := typeset())
    assert "écrou þ [U+87BA][U+4E1D] [U+0416] [U+1F529]" in text


@given(st.text())
def test_escaped_text_holds_no_command_but_ours(words):
    rest = re.sub(r"\\text[a-z]+\{\}|\$\\pm\$|\\[&%$#_{}]|\{[][*]?\}", "", escape(words))
    assert not set(rest) & set("\\&%$#_{}~^<>[]\n")


def test_a_failed_or_missing_run_is_shown_in_its_cell_and_gains_are_paired(study, report):
    study("branch=finetune", [10, 40, None])
    plans = study("branch=pseudo", [12, 44, 90, None, 7])
    shutil.rmtree(plans[4].folder)
    said = report()
    assert "25.0 ± 21.2 (n=2; 1 failed)" in said
    assert "48.7 ± 39.2 (n=3; 1 failed, 1 missing)" in said
    assert "+3.0 ± 1.4 (n=2; 1 failed, 1 missing, 1 unpaired)" in said
    assert column("cells", "AP50 lacking") == ["1 failed", "1 failed, 1 missing"]
    assert "Out of luck." in Path("outputs/report/report.html").read_text()


def test_a_shared_run_is_in_each_of_its_cells_and_counts_once(study, report):
    for threshold in (0.4, 0.6):
        study(f"branch=finetune threshold.score={threshold}", [10, 20])
        study(f"branch=pseudo threshold.score={threshold}", [100 * threshold] * 2)
    study("branch=zero_shot", [5, 5, 5])
    report()
    cells = [(row["branch"], row["threshold"], row["AP50 mean"], row["AP50 n"]) for row in table("cells")]
    assert cells == [
        ("zero_shot", "auto", "5.0", "1"),
        *(("finetune", threshold, "15.0", "2") for threshold in ("0.4", "0.6")),
        *(("pseudo", "0.4", "40.0", "2"), ("pseudo", "0.6", "60.0", "2")),
    ]
    assert column("thresholds", "threshold") == ["plain fine-tune", "0.4", "0.6"]
    assert column("thresholds", "pseudo boxes mean") == ["", "5.0", "5.0"]
    assert Path("outputs/report/thresholds-1.png").is_file()


def test_a_sweep_over_ranks_has_its_baseline_without_a_rank_0(study, report):
    for shots in (1, 10, 5):
        for rank in (32, 4):
            study(f"branch=finetune shots={shots} lora.rank={rank}", [rank, rank + 2], start=[shots, shots + 2])
            study(f"branch=finetune shots={shots} lora.rank={rank} lora=direct", [50 + rank] * 2)
    report()
    means = [{key: value for key, value in row.items() if key.endswith(("shots", "mean"))} for row in table("lora")]
    assert [list(row.values()) for row in means] == [
        [str(shots), f"{shots + 1}.0", "54.0", "82.0", "5.0", "33.0"] for shots in (1, 5, 10)
    ]
    assert list(means[0])[1:3] == ["baseline mean", "direct, rank 4 mean"]
    assert column("methods", "method")[:2] == ["plain fine-tune", "direct LoRA rank 4"]
    assert column("methods", "10-shot mean")[0] == "11.0"
    assert column("cells", "AP50 gain mean")[0] == "52.0"
    assert len(list(Path("outputs/report").glob("weights-*.png"))) == 3


def test_other_test_data_or_another_cap_never_shares_a_cell(study, data, report):
    study("branch=finetune", [10])
    study("branch=finetune eval.max_detections=50", [20])
    tiny.edit(data / "annotations/test.json", lambda file: file["annotations"].pop())
    study("branch=finetune", [30], fresh=True)
    report()
    assert sorted(column("cells", "AP50 mean")) == ["10.0", "20.0", "30.0"]
    assert all(re.fullmatch(r"shapes \(3 test images, \w{6}, cap \d+\)", name) for name in column("cells", "dataset"))


@pytest.mark.parametrize("changed", ["train labels", "train images", "prompts"])
def test_runs_from_before_a_change_of_inputs_are_not_averaged_with_later_ones(study, data, report, changed):
    Path("words.yaml").write_text("red_square: brick")
    settings = "shots=all dataset.prompts_file=words.yaml"
    study(f"{settings} branch=finetune", [10, 20])
    if changed == "train labels":
        tiny.edit(data / "annotations/train.json", lambda file: file["annotations"].pop())
    elif changed == "train images":
        (data / "train/train_0.png").write_bytes((data / "train/train_0.png").read_bytes() + b"\0")
    else:
        Path("words.yaml").write_text("red_square: tile")
    study(f"{settings} eval.baselines=finetune", [90], start=[50], fresh=True)
    report()
    assert [(re.sub(r", \w{6}", "", row["dataset"]), row["all boxes mean"]) for row in table("methods")] == [
        ("shapes", "50.0"),
        ("shapes", "90.0"),
        (f"shapes (earlier {'prompts' if changed == 'prompts' else 'train data'})", "15.0"),
    ]


@pytest.mark.parametrize("changed", ["train", "pool"])
def test_a_change_of_images_sets_every_earlier_seed_apart_and_hides_no_failure(study, data, report, changed):
    tiny.write_split(Path("more"), "pool", 2)
    settings = f"dataset.unlabelled={Path('more/pool').resolve()}"
    study(settings, [10, 10, 10])
    for path in (data / "train" if changed == "train" else Path("more/pool")).iterdir():
        path.write_bytes(path.read_bytes() + b"\0")
    study(settings, [50, None], fresh=True)
    report()
    assert [(row["AP50 mean"], row["AP50 lacking"]) for row in table("cells")][:2] == [
        ("50.0", "1 failed"),
        ("10.0", ""),
    ]


def test_a_swept_dataset_setting_is_a_column_and_no_change_of_data(study, report):
    for share in (0.2, 0.4):
        study(f"branch=finetune dataset.holdout={share} eval.split=val", [100 * share])
    assert "earlier" not in report()
    assert {row["dataset.holdout"]: row["AP50 mean"] for row in table("cells")} == {"0.2": "20.0", "0.4": "40.0"}


def test_a_study_with_no_result_yet_is_reported(study, report, refusal):
    for threshold in (0.1, 0.5):
        study(f"threshold.score={threshold}", [None])
        study(f"threshold.score={threshold} shots=1 lora.rank=4", [None])
    assert "No result yet for 4 runs" in report()
    study("threshold.score=0.1", [30])
    report()
    assert sorted(path.name for path in Path("outputs/report").glob("*.png")) == ["shots-1.png", "thresholds-1.png"]
    assert "only those on DOTA" in refusal("report", "outputs", "--metric", "VOC07")


def test_zero_shot_stays_in_sight_beside_lora_and_after_a_rerun_without_baselines(study, report):
    study("eval.baselines=zero_shot", [30], start=[5])
    study("eval.baselines=[]", [30])
    study("lora.rank=4", [40], start=[30])
    report()
    assert column("methods", "2-shot mean") == ["5.0", "30.0", "40.0"]


def test_seeds_share_a_cell_across_commands_spellings_and_copied_folders(study, report):
    first = study("branch=finetune", [10])
    study("branch=finetune logger=wandb train.save_every=5", [10, 20], root="./shapes/")
    report()
    assert column("cells", "AP50 n") == ["2"]
    shutil.rmtree("outputs/sweeps")
    report()
    assert column("cells", "AP50 mean") == ["15.0"]

    failed = study("branch=finetune detector.lr=9", [None])
    shutil.rmtree(failed[0].folder)
    report()
    assert column("runs", "folder")[0] == first[0].folder.name
    assert column("runs", "state") == ["finished"] * 2


@pytest.mark.parametrize("branches", [["pseudo"] * 3, ["finetune", "pseudo", "finetune"]], ids=["one method", "mixed"])
def test_the_challenge_score_of_the_papers_row_needs_all_nine_cells(study, data, report, branches):
    published = {"ruod": [34.61, 41.14, 42.06], "CARPK": [63.26, 63.00, 61.29], "cardd": [39.71, 47.43, 48.30]}
    cells = [
        (f"shots={shots} branch={branch}", [2 * score], shutil.copytree(data, name, dirs_exist_ok=True))
        for (name, scores), branch in zip(published.items(), branches, strict=True)
        for shots, score in zip((1, 5, 10), scores, strict=True)
    ]
    for root in published:
        with (Path(root) / "test/test_0.png").open("ab") as image:  # or they would be one dataset
            image.write(root.encode())
    for overrides, scores, root in cells[:-1]:
        study(overrides, scores, root=root)
    assert "challenge" not in report()
    study(cells[-1][0], cells[-1][1], root=cells[-1][2])
    assert "192.79" in report()
    for path in Path("ruod/train").iterdir():
        path.write_bytes(path.read_bytes() + b"\0")
    for overrides, scores, root in cells[:3]:
        study(overrides, [scores[0] + 6], root=root, fresh=True)
    assert "196.79" in report()
    study(cells[-1][0], [*cells[-1][1], None], root=cells[-1][2])
    report()
    assert column("challenge", "score") == ["incomplete", "", ""]


def test_a_page_with_no_room_keeps_the_predictions_and_says_so(train, monkeypatch):
    run = train("branch=finetune")
    room = sum((run / f"previews/{name}.webp").stat().st_size for name in ("predictions", "errors"))
    monkeypatch.setattr(page, "PICTURE_BYTES", room)
    main(["report", str(run.parent)])
    html = (run.parent / "report/report.html").read_text()
    assert (html.count("<img"), "no room for some pictures" in html) == (2, True)
    assert html.index("<img") < html.index("<table")
    main(["report", str(run)])
    assert "Precision against recall" in (run / "run.html").read_text()


def test_a_run_without_labels_is_reported_as_unscored_and_without_torch(train, data):
    (data / "annotations/test.json").unlink()
    run = train("branch=finetune", "lora.rank=2")
    for command, said in (("report", "1 unscored"), ("status", "1 finished")):
        ran = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "gipl", command, run.parent], capture_output=True, text=True
        )
        assert said in ran.stdout
        assert not re.search(r"\| +torch$", ran.stderr, re.MULTILINE)
