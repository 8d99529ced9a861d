import shutil
from functools import partial, reduce
from operator import getitem
from pathlib import Path

import pytest
import tiny
import yaml
from layouts import as_voc, as_yolo

from gipl.cli import main
from gipl.config.launcher import Slurm
from gipl.config.method import Calibration, GenerativeConfig, Scenes, WarmupConfig
from gipl.config.overrides import key_of
from gipl.config.paths import HOME
from gipl.config.schema import Config
from gipl.config.validate import setting_keys
from gipl.data.task import Tasks
from gipl.planning.plan import bare_plan
from gipl.planning.unused_settings import is_unused

OPTIONS = sorted(path.relative_to(HOME / "conf") for path in (HOME / "conf").glob("*/**/*.yaml"))


@pytest.mark.parametrize("option", OPTIONS, ids=str)
def test_every_yaml_composes(config, option):
    group = option.parent.as_posix()
    needs = ["dataset.root=somewhere"] if group == "dataset" and option.stem != "demo" else []
    needs += ["detector.weights=somewhere"] if option.stem == "hf" else []
    needs += ["detector.lr=choice(0.1)"] if option.stem == "optuna" else []
    composed = config(f"{group}={option.stem}", *needs)
    assert group.startswith("hydra/") or getattr(composed, group).name == option.stem


@pytest.mark.parametrize("preset", sorted(path.stem for path in (HOME / "multirun").glob("*.yaml")))
def test_every_preset_plans_the_runs_that_the_manual_says(preset, read, capsys):
    tiny.write_split(Path("data/dior"), "train", 101)  # as a COCO repack, with enough images for 50 shots
    tiny.write_split(Path("data/dior"), "test", 1)
    tiny.write_split(Path("data/dior"), "val", 1)
    for shots in (1, 5, 10):
        tiny.write(path := Path(f"data/dior/annotations/{shots}_shot.json"), tiny.read(path.with_name("train.json")))
        tiny.edit(path, lambda file, shots=shots: file.update(annotations=file["annotations"][:shots]))
    for name in ("dota", "carpk", "ruod", "cardd", "cars", "nwpu", "deeppcb", "hituav", "chess", "tables"):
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
        ("threshold.accept=0.5", "Did you mean threshold.accept_threshold?"),
        ("rank=3", "Did you mean lora.rank?"),
        ("detector=yolo", "Choose from detr, diffusiondet"),
        ("+multirun=nothing", "Choose from ablation, benchmark"),
        ("branch.name=finetune", "Make it with branch=finetune"),
        ("-m hydra/launcher=joblib", "Choose from basic, local, slurm"),
        ("shots=0", "greater than or equal to 1, or 'all'"),
        ("shots=true", "shots=True is not valid"),
        ("shots=1,5", "add -m"),
        ("shots", "KEY=VALUE"),
        ("~shots", "shots is needed"),
        ("shot=box", "'instance', 'image' or 'file'"),
        ("threshold.score=1.5", "less than or equal to 1"),
        ("detector.lr=nan", "finite"),
        ("detector.freeze=[neck]", "'backbone', 'text' or 'head'"),
        ("detector._target_=os.system", "os.system is not a subclass"),
        ("seed=${nowhere}", "nowhere"),
        ("dataset=coco", "Add dataset.root=DIR"),
        ("dataset.root=mine", "Add dataset=coco"),
        ("dataset=coco dataset.root=nowhere", "nowhere, which is not a folder"),
        ("detector.weights=./nowhere", "not a folder"),
        ("branch=zero_shot detector=detr", "closed-set"),
        ("branch=zero_shot lora.rank=4", "lora.rank=4 would have no effect. branch=zero_shot trains nothing"),
        ("branch.rounds=0", "use branch=finetune"),
        ("branch=finetune threshold.score=0.4", "threshold.score=0.4 would have no effect"),
        ("branch=finetune threshold=paper", "threshold=paper would have no effect"),
        ("branch=zero_shot train.steps=4", "no effect"),
        ("generator=qwen", "Only branch=generative and branch=both generate"),
        ("branch=generative generator.max_images=5", "Only generator=qwen buys"),
        ("branch=generative generator.share=1", "less than 1"),
        ("train.accumulate=2 branch=zero_shot", "trains nothing"),
        ("select.split=val eval.baselines=[]", "this run has none"),
        ("detector=diffusiondet detector.pool_last_step=false", "only with several sampling steps"),
        ("threshold=paper threshold.accept_threshold=0.5", "threshold=paper reads only"),
        ("branch=finetune warmup.max_steps=5", "no effect"),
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
    [
        "branch=zero_shot shots=3 shot=image seed=4 data_dir=x lora.rank=0",
        "-m branch=finetune,pseudo branch.rounds=2",
        "optimizer=sgd ~optimizer.momentum",
        "-m +hydra.sweeper.params.seed=1",
    ],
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


CHANGES += [
    *("threshold.accept_threshold=0.7", "threshold.size_weight=0", "threshold.match_iou=0.4", "warmup.lr_scale=1"),
    *(
        "branch.round_length=2",
        "generative.lr_scale=1",
        "generative.passes=3",
        "generator.decoys=0",
        "generator.size=64",
    ),
    *(
        "optimizer.eps=0.5",
        "schedule.warmup_share=0.5",
        "select.images=2",
        "dataset.holdout_seed=1",
        "dataset.domain=sea",
    ),
]


@pytest.mark.parametrize(
    "base",
    [
        *("branch=zero_shot", "branch=finetune train.steps=null", "lora.rank=2", "threshold=paper train.steps=null"),
        *("lora.rank=2 lora=direct branch=finetune", "branch=both"),
    ],
)
def test_a_setting_changes_the_run_folder_unless_it_is_found_to_be_unused(config, tiny_run, base):
    before, planner = config(*tiny_run(*base.split())), partial(bare_plan, tasks=Tasks())
    for change in CHANGES:
        *sections, name = key_of(change).split(".")
        reduce(getitem, sections, settings := before.settings())[name] = yaml.safe_load(change.partition("=")[2])
        config = Config.model_validate(settings)
        unused = is_unused(key_of(change), config, planner)
        assert (planner(config).folder == planner(before).folder) == unused, change


def test_every_hyperparameter_of_the_method_is_in_a_key(config, tiny_run):
    """So each can be swept, and a new value is never told "Finished already"."""
    base, tasks = config(*tiny_run("branch=both", "train.steps=null")), Tasks()
    sections = {"warmup": WarmupConfig, "threshold": Calibration, "generative": GenerativeConfig, "generator": Scenes}
    changes = [{}, {"branch.round_length": 2}, {"schedule.warmup_share": 0.5}]
    for section, kind in sections.items():
        for name in kind.model_fields.keys() - {"passes"}:  # composed scenes get one
            value = getattr(getattr(base, section), name)
            other = (
                not value if isinstance(value, bool) else value // 2 if isinstance(value, int) else 0.9 * value + 0.01
            )
            changes.append({f"{section}.{name}": other})
    assert len({bare_plan(base.changed(change), tasks).folder for change in changes}) == len(changes) > 35


def test_zero_shot_runs_share_a_folder_across_draws(plan):
    assert plan("branch=zero_shot", "shots=1", "seed=3").folder == plan("branch=zero_shot", "shot=image").folder


def test_the_schedule_grows_with_the_data_unless_steps_are_set(plan):
    def steps(*overrides):
        return [stage.recipe.steps for stage in plan("shots=all", "threshold=paper", "lora.rank=2", *overrides).chain]

    assert steps("train.steps=null") == [200, 100, 200]
    assert steps("train.steps=null", "detector.epochs=100") == [400, 200, 400]  # 8 images, 2 to a batch
    assert steps("train.steps=7") == [7, 7, 7]


def test_prompts_come_from_the_command_then_the_file_then_the_name(plan, data):
    assert plan().setup.model.prompts == ("a photo of a red square", "a photo of a blue disc")
    Path("prompts.yaml").write_text(yaml.safe_dump({"blue disc": "bille {bleue}", "red_square": "x"}), "utf-8-sig")
    prompts = plan("dataset.prompts_file=prompts.yaml", "++dataset.prompts.red_square=red brick").setup.model.prompts
    assert prompts == ("a photo of a red brick", "a photo of a bille {bleue}")


def test_class_names_that_yaml_would_convert_stay_text(plan, data):
    for split in ("train", "test"):
        names = [{"id": 40, "name": "no"}, {"id": 0, "name": "007"}]
        tiny.edit(data / "annotations" / f"{split}.json", lambda file, names=names: file.update(categories=names))
    Path("prompts.yaml").write_text("no: bare head\n007: spy\n")
    assert plan("dataset.prompts_file=prompts.yaml", "detector.prompt='{}'").setup.model.prompts == ("bare head", "spy")
