import shutil
from pathlib import Path

import pytest
import tiny
import yaml
from layouts import as_voc, as_yolo

from gipl.cli import main
from gipl.config.effect import idle_settings
from gipl.config.home import HOME
from gipl.config.launcher import Slurm
from gipl.config.validate import setting_keys

OPTIONS = sorted(path.relative_to(HOME / "conf") for path in (HOME / "conf").glob("*/**/*.yaml"))


@pytest.mark.parametrize("option", OPTIONS, ids=str)
def test_every_yaml_composes(config, option):
    group = option.parent.as_posix()
    needs = ["dataset.root=somewhere"] if group == "dataset" and option.stem != "demo" else []
    composed = config(f"{group}={option.stem}", *needs)
    assert group.startswith("hydra/") or getattr(composed, group).name == option.stem


@pytest.mark.parametrize("preset", sorted(path.stem for path in (HOME / "multirun").glob("*.yaml")))
def test_every_preset_plans_the_runs_that_the_manual_says(preset, read, capsys):
    tiny.write_split(Path("data/dior"), "train", 101)  # as a COCO repack, with enough images for 50 shots
    tiny.write_split(Path("data/dior"), "test", 1)
    for shots in (1, 5, 10):
        tiny.write(path := Path(f"data/dior/annotations/{shots}_shot.json"), tiny.read(path.with_name("train.json")))
        tiny.edit(path, lambda file, shots=shots: file.update(annotations=file["annotations"][:shots]))
    for name in ("dota", "carpk", "ruod", "cardd", "cars", "nwpu"):
        shutil.copytree("data/dior", f"data/{name}")
    as_yolo(shapes := read("data/dior"), Path("data/aquarium"))
    as_voc(shapes, Path("data/bccd"))
    main(["train", f"+multirun={preset}", "dry_run=true"])
    runs = capsys.readouterr().out.count("predict into")
    assert f"| `{preset}` | {runs} |" in (HOME / "docs" / "sweeps.md").read_text()
    assert not list(Path("outputs").rglob("status.json"))


def test_the_command_line_wins_over_a_preset(capsys):
    main(["train", "+multirun=branches", "seed=7", "dry_run=true"])
    out = capsys.readouterr().out
    assert out.count("predict into") == 5
    assert "seed7" in out
    assert "seed0" not in out


def test_the_defaults_are_those_of_the_contract(config):
    demo, own = config(), config("dataset=coco", "dataset.root=x")
    assert (demo.dataset.name, demo.shots, own.shots, own.shot) == ("demo", 5, "all", "instance")
    assert (own.detector.name, own.branch.name, own.threshold.name) == ("owlvit", "pseudo", "auto")
    assert (own.lora.name, own.lora.rank, own.seed, own.output_dir) == ("after_finetune", 0, 0, "outputs")
    assert config("shots=2").shots == 2


def test_a_score_selects_algorithm_1(config, plan):
    assert config("threshold.score=0.6").threshold == config("threshold=paper").threshold
    assert [stage.name for stage in plan("threshold.score=0.3").chain] == ["finetune", "rounds"]
    assert [stage.name for stage in plan().chain] == ["warmup", "rounds"]


def test_the_manual_names_every_setting(config):
    manual = "".join((HOME / "docs" / page).read_text() for page in ("config.md", "generative.md"))
    assert [key for key in Slurm.model_fields if f"`{key}`" not in (HOME / "docs" / "sweeps.md").read_text()] == []
    assert [key for key in setting_keys() if not key.endswith(".name") and f"`{key}`" not in manual] == []


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("shotz=3", "Did you mean shot or shots?"),
        ("+shotz=3", "no setting shotz"),
        ("+detector.learning_rate=3", "no setting detector.learning_rate"),
        ("++train.step=3", "Did you mean train.steps"),
        ("rank=3", "Did you mean lora.rank?"),
        ("detector=yolo", "Choose from detr, diffusiondet"),
        ("+multirun=nothing", "Choose from branches"),
        ("branch.name=finetune", "Make it with branch=finetune"),
        ("-m hydra/launcher=joblib", "Use hydra/launcher=slurm"),
        ("shots=0", "greater than or equal to 1, or 'all'"),
        ("shots=true", "shots=True is not valid"),
        ("shots=1,5", "add -m"),
        ("shots", "KEY=VALUE"),
        ("~shots", "shots is needed"),
        ("shot=box", "'instance', 'image' or 'file'"),
        ("threshold.score=1.5", "less than or equal to 1"),
        ("detector.lr=nan", "finite"),
        ("detector.freeze=[neck]", "'backbone', 'text' or 'head'"),
        ("detector._target_=os.system", "detector._target_=os.system is not valid"),
        ("seed=${nowhere}", "nowhere"),
        ("dataset=coco", "Add dataset.root=DIR"),
        ("dataset.root=mine", "Add dataset=coco"),
        ("dataset=coco dataset.root=nowhere", "nowhere, which is not a folder"),
        ("detector.weights=./nowhere", "not a folder"),
        ("branch=zero_shot detector=detr", "closed-set"),
        ("branch=zero_shot lora.rank=4", "cannot use lora.rank=4"),
        ("branch.rounds=0", "use branch=finetune"),
        ("branch=finetune threshold.score=0.4", "threshold.score=0.4 would have no effect"),
        ("branch=finetune threshold=paper", "threshold=paper would have no effect"),
        ("branch=zero_shot train.steps=4", "no effect"),
        ("generator=qwen", "only branch=generative and branch=both generate"),
        ("branch=generative generator.max_images=5", "only generator=qwen buys"),
        ("branch=generative generator.share=1", "less than 1"),
        ("train.accumulate=2 branch=zero_shot", "trains nothing"),
        ("select.split=val eval.baselines=[]", "this run has none"),
        ("lora=direct", "until lora.rank is set"),
        ("detector.backbone_lr=0.1", "frozen"),
        ("detector=detr ++dataset.prompts.screw=bolt", "reads no prompts"),
        ("-m branch=zero_shot,finetune branch.rounds=2", "no effect"),
        ("-m branch=finetune,zero_shot detector=detr", "closed-set"),
        ("dataset.prompts.screw=bolt", "++dataset.prompts.screw=bolt"),
        ("++dataset.prompts.nail=spike", "no such class"),
        ("++dataset.prompts.écrou=nut", "dataset.prompts_file"),
    ],
)
def test_a_wrong_setting_gets_one_message_and_starts_no_run(refusal, overrides, said):
    assert said in refusal("train", *overrides.split())
    assert not list(Path().rglob("status.json"))


@pytest.mark.parametrize(
    "overrides",
    ["branch=zero_shot shots=3 shot=image seed=4 data_dir=x lora.rank=0", "-m branch=finetune,pseudo branch.rounds=2"],
)
def test_a_setting_that_is_always_accepted_or_affects_one_run_passes(overrides, capsys):
    main(["train", *overrides.split(), "dry_run=true"])
    assert "predict into" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["données d'été (2)", "007", "1_000", "a=b [x]"])
def test_a_folder_may_have_any_name(data, name, capsys):
    shutil.copytree(data, name)
    main(["train", "dataset=coco", f"dataset.root={name}", f"output_dir={name}0", "dry_run=true"])
    assert f"predict into {name}0/" in capsys.readouterr().out


@pytest.mark.parametrize("names", [("données", "数据集"), ("007", "008"), ("a (1)", "b")], ids=str)
def test_a_sweep_over_folders_may_have_any_names(data, names, capsys):
    for name in names:
        shutil.copytree(data, name)
    main(["train", "-m", "dataset=coco", f"dataset.root={','.join(names)}", "dry_run=true"])
    out = capsys.readouterr().out
    assert "2 runs: 0 finished" in out
    assert all(f"outputs/{name.split()[0]}" in out for name in names)


def test_the_hint_for_a_sweep_over_words_works(refusal, capsys):
    hint = refusal("train", "-m", "branch=zero_shot", "++dataset.prompts.screw=vis à bois,écrou").split('"')[-2]
    main(["train", "-m", "branch=zero_shot", hint, "dry_run=true"])
    assert "2 runs: 0 finished" in capsys.readouterr().out


CHANGES = [
    *("detector.lr=0.5", "detector.backbone_lr=0.5", "detector.class_lr=0.5", "detector.lora_lr=0.5"),
    *("detector.freeze=[text]", "detector.lora_parts=head", "detector.batch_size=3", "detector.weight_decay=0.5"),
    *("detector.clip=7", "detector.flips=[]", "detector.nms=0.3", "detector.image_size=96"),
    *("detector.min_steps=5000", "detector.epochs=5000", "detector.prompt='{}'", "++dataset.prompts.red_square=x"),
    *("branch.rounds=5", "threshold.nms=0.3", "threshold.score=0.3", "lora.alpha=3", "lora.also_train=head"),
    *("train.precision=float32", "train.device=cpu", "eval.max_detections=7", "eval.baselines=finetune"),
    "train.equal_steps=true",
]


@pytest.mark.parametrize(
    "base",
    ["branch=zero_shot", "branch=finetune train.steps=null", "lora.rank=2", "lora.rank=2 lora=direct branch=finetune"],
)
def test_a_setting_changes_the_run_folder_unless_it_is_known_to_be_idle(plan, base):
    before = plan(*base.split())
    for change in CHANGES:
        after = plan(*base.split(), change)
        key = change.lstrip("+").partition("=")[0]
        idle = any(f"{key}.".startswith(f"{name}.") for name in idle_settings(after.config))
        assert (after.folder == before.folder) == idle, change


def test_zero_shot_runs_share_a_folder_across_draws(plan):
    assert plan("branch=zero_shot", "shots=1", "seed=3").folder == plan("branch=zero_shot", "shot=image").folder


def test_the_schedule_grows_with_the_data_unless_steps_are_set(plan):
    def steps(*overrides):
        return [stage.recipe.steps for stage in plan("shots=all", "threshold=paper", "lora.rank=2", *overrides).chain]

    assert steps("train.steps=null") == [200, 100, 200]
    assert steps("train.steps=null", "detector.epochs=100") == [400, 200, 400]  # 8 images, 2 to a batch
    assert steps("train.steps=7") == [7, 7, 7]


def test_prompts_come_from_the_command_then_the_file_then_the_name(plan, data):
    assert plan().model.prompts == ("a photo of a red square", "a photo of a blue disc")
    Path("prompts.yaml").write_text(yaml.safe_dump({"blue disc": "bille {bleue}", "red_square": "x"}), "utf-8-sig")
    prompts = plan("dataset.prompts_file=prompts.yaml", "++dataset.prompts.red_square=red brick").model.prompts
    assert prompts == ("a photo of a red brick", "a photo of a bille {bleue}")


def test_class_names_that_yaml_would_convert_stay_text(plan, data):
    for split in ("train", "test"):
        names = [{"id": 40, "name": "no"}, {"id": 0, "name": "007"}]
        tiny.edit(data / "annotations" / f"{split}.json", lambda file, names=names: file.update(categories=names))
    Path("prompts.yaml").write_text("no: bare head\n007: spy\n")
    assert plan("dataset.prompts_file=prompts.yaml", "detector.prompt='{}'").model.prompts == ("bare head", "spy")
