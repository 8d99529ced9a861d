"""Which settings can affect a run. One that affects no run of a command is a mistake, not a no-op."""

from collections.abc import Mapping, Sequence
from typing import get_args

from gipl.config.schema import Config, Option, Part
from gipl.errors import UserError

RECIPE = [
    f"detector.{key}"
    for key in (
        *("freeze", "lora_parts", "batch_size", "epochs", "min_steps", "weight_decay", "clip", "flips"),
        *("lr", "backbone_lr", "class_lr", "lora_lr"),
    )
]
TRAINING = ["augment", "train.steps", "train.save_every", "train.accumulate", "train.checkpointing"]
MAKING = ["per_image", "min_images", "store"]
POOL = ["dataset.unlabelled", "dataset.max_unlabelled"]
WANDB = [f"logger.{key}" for key in ("project", "entity", "group", "offline")]


def _generator(*keys: str) -> list[str]:
    return [f"generator.{key}" for key in keys]


def trained_parts(config: Config, lora: bool) -> tuple[Part, ...]:
    """The pretrained parts whose own weights train, in a stage with or without adapters."""
    detector = config.detector
    return tuple(
        part for part in detector.parts if (part in config.lora.also_train if lora else part not in detector.freeze)
    )


def idle_settings(config: Config) -> dict[str, str]:
    """Each key or group that cannot affect this run, with the reason."""
    dataset, generator, has_lora = config.dataset, config.generator, config.has_lora
    direct = has_lora and config.lora.name == "direct"
    trained = {*(() if direct else trained_parts(config, False)), *(trained_parts(config, True) if has_lora else ())}
    rules = [
        (not config.trains, [*RECIPE, *TRAINING], "branch=zero_shot trains nothing"),
        (not config.fine_tunes, ["select"], "only the plain fine-tune chooses a checkpoint, and this run has none"),
        (not config.fine_tunes, ["train.equal_steps"], "it is for the plain fine-tune, and this run has none"),
        (not config.select.split, ["select.images", "select.checkpoints"], "select.split is not set"),
        (
            True,
            [f"detector.{option}" for option in get_args(Option) if option not in config.detector.options],
            f"{config.detector.name} does not read it",
        ),
        (config.detector.sampling_steps == 1, ["detector.pool_last_step"], "there is only one sampling step"),
        (
            not config.has_rounds,
            ["threshold", "branch.rounds", *POOL],
            "only branch=pseudo and branch=both have pseudo-label rounds",
        ),
        (not config.generates, ["generator", "dataset.domain"], "only branch=generative and branch=both generate"),
        (not generator.share, _generator("folder", *MAKING), "generator.share=0 uses no generated image"),
        (generator.name == "folder", _generator(*MAKING), "generator.folder takes the generator's place"),
        (not generator.reads_prompts, [*_generator("model", "prompt", "size"), "dataset.domain"], "no model is asked"),
        (generator.name != "diffusers", _generator("steps"), "only generator=diffusers takes steps"),
        (not generator.costs_money, _generator("url", "max_images"), "only generator=qwen buys images"),
        (not has_lora, ["lora", "detector.lora_parts", "detector.lora_lr"], "LoRA is off until lora.rank is set"),
        (not dataset.unlabelled, ["dataset.max_unlabelled"], "there is no pool until dataset.unlabelled is set"),
        (not dataset.holdout, ["dataset.holdout_seed"], "nothing is held out until dataset.holdout is set"),
        (not dataset.tile, ["dataset.tile_overlap"], "images are not tiled until dataset.tile is set"),
        (dataset.format != "dota", ["dataset.version"], "only DOTA has versions"),
        (config.logger.name != "wandb", WANDB, "only logger=wandb uses it"),
        (direct, ["detector.freeze"], "under lora=direct, lora.also_train says what else trains"),
        ("head" not in config.detector.parts, ["detector.lr"], "its head is new, and trains at detector.class_lr"),
        ("head" not in trained, ["detector.lr"], "the head is frozen (see detector.freeze and lora.also_train)"),
        (
            not trained & {"backbone", "text"},
            ["detector.backbone_lr"],
            "the backbone is frozen (see detector.freeze and lora.also_train)",
        ),
        (config.train.steps is not None, ["detector.epochs", "detector.min_steps"], "train.steps replaces it"),
        (
            not config.detector.open_vocabulary and not (config.generates and generator.reads_prompts),
            ["dataset.prompts", "dataset.prompts_file", "dataset.words"],
            f"{config.detector.name} is closed-set and reads no prompts",
        ),
        (
            bool(config.eval.baselines) and not config.baselines,
            ["eval.baselines"],
            "no such model comes before this run's own",
        ),
    ]
    return {key: reason for applies, keys, reason in reversed(rules) if applies for key in keys}


def check_effect(typed: Mapping[str, str], configs: Sequence[Config]) -> None:
    """Refuse a setting that affects none of `configs`. `typed` maps each key on the command line to its override."""
    idle = [idle_settings(config) for config in configs]
    for key, override in typed.items():
        if key == "lora.rank":  # it takes effect by itself, and 0 is always accepted
            if any(config.lora.rank for config in configs) and not any(config.trains for config in configs):
                raise UserError(f"branch=zero_shot trains nothing, so it cannot use {override}. Use branch=finetune.")
            continue
        reasons = [next((why for name, why in run.items() if f"{key}.".startswith(f"{name}.")), None) for run in idle]
        if all(reasons):
            raise UserError(f"{override} would have no effect: {reasons[0]}. Remove it, or change that.")
