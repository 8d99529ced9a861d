"""The type and range of every setting. The values themselves are in `conf/`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gipl.config.component import Component
from gipl.config.fields import (
    AS_LIST,
    AS_SET,
    Count,
    Device,
    Flip,
    Fraction,
    Frozen,
    Natural,
    NonNegative,
    Parts,
    Positive,
    Precision,
    Text,
    applies,
)
from gipl.config.method import (
    ADAMW,
    AugmentConfig,
    BranchConfig,
    CompletenessConfig,
    GenerativeConfig,
    GeneratorConfig,
    LoraConfig,
    ScheduleConfig,
    ThresholdConfig,
    WarmupConfig,
)
from gipl.config.plugins import is_ours
from gipl.config.refine import RefineConfig
from gipl.errors import UserError

TRAINS = applies("branch=zero_shot trains nothing.")
FINE_TUNES = applies("It applies to the plain fine-tune, and this run has none.")
LORA = applies("LoRA is off until lora.rank is set.")
PROMPTS = applies("This detector is closed-set and reads no prompts.")
POOL = applies("The rounds of branch=pseudo and branch=both label the pool that dataset.unlabelled names.")
SELECTS = applies("It applies once select.split is set.")
LENGTH = applies("It applies to a run that trains, unless train.steps replaces it.")
DIFFUSIONDET = applies("Only DiffusionDet reads it.")


def _as_version(value: object) -> object:
    return f"{value:.1f}" if isinstance(value, int | float) and round(value, 1) == value else value


def _wandb_project(name: str) -> str:
    if not set(name).isdisjoint("/\\#?%:"):
        raise ValueError("W&B takes none of / \\ # ? % : in a project's name")
    return name


class DatasetConfig(Frozen):
    name: Text
    format: Literal["demo", "coco", "yolo", "voc", "labelme", "cvat", "dota", "dior", "carpk"]
    root: Text | None
    train: Text | None
    val: Text | None
    test: Text | None
    train_images: Text | None
    val_images: Text | None
    test_images: Text | None
    version: Annotated[
        Literal["1.0", "1.5", "2.0"] | None, BeforeValidator(_as_version), applies("Only DOTA has versions.")
    ]
    holdout: Annotated[float, Field(ge=0, lt=1)]
    holdout_seed: Annotated[Natural, applies("Nothing is held out until dataset.holdout is set.")]
    complete: Annotated[Text | None, applies("A draw of K shots says itself which boxes its images have.")] = None
    unlabelled: Annotated[Text | None, POOL]
    max_unlabelled: Annotated[Count, POOL]
    tile: Annotated[int, Field(ge=32, strict=True)] | Literal["auto"] | None
    min_object_size: Annotated[Positive, applies("It applies to dataset.tile=auto, in a run that trains.")] = 14
    tile_overlap: Annotated[Natural | None, applies("Images are not tiled until dataset.tile is set.")]
    prompts: Annotated[dict[str, Text], PROMPTS]
    prompts_file: Annotated[Text | None, PROMPTS]
    words: Annotated[dict[str, Text], PROMPTS]
    domain: Annotated[Text, applies("It goes only into the prompt of a generator such as qwen or diffusers.")]
    source: Text | None
    layout: tuple[str, ...]


class DetectorConfig(Component):
    name: Text
    weights: Text | None
    vocabulary: Text | None
    prompt: Text | None
    image_size: Annotated[int, Field(ge=32, le=4096)] | None
    nms: Fraction
    options: tuple[Literal["proposals", "sampling_steps", "pool_last_step"], ...]  # which of these the detector reads
    proposals: Annotated[Count, Field(le=10_000), DIFFUSIONDET]
    sampling_steps: Annotated[Count, Field(le=100), DIFFUSIONDET]
    pool_last_step: Annotated[bool, applies("Only DiffusionDet reads it, and only with several sampling steps.")]
    parts: Parts
    freeze: Annotated[Parts, applies("It applies to training without adapters. Beside them, use lora.also_train.")]
    lora_parts: Annotated[Parts, LORA]
    lora_blocks: Annotated[Count | Literal["all"], applies("It applies to LoRA on the backbone.")] = "all"
    batch_size: Annotated[Count, TRAINS]
    epochs: Annotated[Natural, LENGTH]
    min_steps: Annotated[Count, LENGTH]
    lr: Annotated[Positive, applies("No pretrained head trains here: see detector.freeze and lora.also_train.")]
    backbone_lr: Annotated[Positive, applies("The backbone is frozen: see detector.freeze and lora.also_train.")]
    class_lr: Annotated[Positive, TRAINS]
    lora_lr: Annotated[Positive, LORA]
    weight_decay: Annotated[NonNegative, TRAINS]
    clip: Annotated[Positive, TRAINS]
    flips: Annotated[tuple[Flip, ...], AS_LIST, AS_SET, TRAINS]

    @property
    def arguments(self) -> dict[str, Any]:
        """For the constructor of the detector's class."""

        def value(option: str) -> Any:
            has_no_choice = option == "pool_last_step" and self.sampling_steps == 1  # the only step is always reported
            return has_no_choice or getattr(self, option)

        return {option: value(option) for option in self.options} | self.own_settings

    @property
    def open_vocabulary(self) -> bool:
        return self.prompt is not None


WANDB = applies("Only logger=wandb uses it.")


class LoggerConfig(Frozen):
    name: Text
    project: Annotated[Text, Field(max_length=128), AfterValidator(_wandb_project), WANDB]
    entity: Annotated[Text | None, WANDB]
    group: Annotated[Text | None, WANDB]
    offline: Annotated[bool, WANDB]


class TrainConfig(Frozen):
    steps: Annotated[Count | None, TRAINS]
    equal_steps: Annotated[bool, FINE_TUNES]
    device: Device
    devices: Annotated[Count, Field(le=64)]
    accumulate: Annotated[Count, TRAINS]
    workers: Annotated[Annotated[Natural, Field(le=64)] | Literal["auto"], TRAINS] = "auto"
    checkpointing: Annotated[bool, TRAINS]
    precision: Precision
    cache_gb: NonNegative
    save_every: Annotated[NonNegative, TRAINS]


class SelectConfig(Frozen):
    split: Literal["train", "val"] | None
    images: Annotated[Count, SELECTS]
    checkpoints: Annotated[Count, Field(le=100), SELECTS]


class EvalConfig(Frozen):
    split: Literal["auto", "test", "val", "rest", "support"]
    max_detections: Count | Literal["auto"]
    folds: Annotated[Natural, Field(le=10), applies("It applies with shots=all, where no split has a score.")] = 0
    baselines: Annotated[
        tuple[Literal["zero_shot", "finetune"], ...],
        AS_LIST,
        AS_SET,
        applies("No such model comes before this run's own."),
    ]


class Config(Frozen):
    dataset: DatasetConfig
    detector: DetectorConfig
    branch: BranchConfig
    warmup: Annotated[WarmupConfig, applies("Only threshold=auto and generated images warm up.")] = WarmupConfig()
    threshold: Annotated[
        ThresholdConfig,
        applies(
            "Only branch=pseudo and branch=both have pseudo-label rounds, and threshold=paper reads only "
            "threshold.score, threshold.nms and threshold.match_iou."
        ),
    ]
    completeness: Annotated[
        CompletenessConfig, applies("It applies where dataset.complete=auto leaves images for the run to judge.")
    ] = CompletenessConfig()
    generative: Annotated[GenerativeConfig, applies("Only branch=generative and branch=both generate.")] = (
        GenerativeConfig()
    )
    generator: Annotated[GeneratorConfig, applies("Only branch=generative and branch=both generate.")]
    lora: Annotated[LoraConfig, LORA]
    refine: Annotated[RefineConfig, applies("The second stage follows training, and refine=none has none.")] = (
        RefineConfig()
    )
    augment: Annotated[AugmentConfig, TRAINS]
    optimizer: Annotated[Component, TRAINS] = ADAMW.model_copy(update={"name": "adamw"})
    schedule: Annotated[ScheduleConfig, TRAINS] = ScheduleConfig.model_validate({"name": "cosine"})
    callbacks: Annotated[dict[str, Component], TRAINS] = {}  # noqa: RUF012  # pydantic copies it
    loggers: Annotated[dict[str, Component], TRAINS] = {}  # noqa: RUF012
    logger: LoggerConfig
    train: TrainConfig
    select: Annotated[SelectConfig, FINE_TUNES]
    eval: EvalConfig
    shots: Count | Literal["all"]
    shot: Literal["instance", "image", "file"]
    seed: Annotated[Natural, Field(lt=2**32)]
    init_from: Text | None = None
    data_dir: Text
    output_dir: Text
    dry_run: bool

    def settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    def changed(self, changes: dict[str, Any]) -> Self:
        """A copy with other values for some keys of the form `section.field`. It is not validated again."""
        config = self
        for key, value in changes.items():
            section, field = key.split(".")
            config = config.model_copy(update={section: getattr(config, section).model_copy(update={field: value})})
        return config

    @property
    def as_plain_finetune(self) -> Self:
        """The settings of the baseline that this run is compared with."""
        return self.changed({"branch.name": "finetune", "lora.rank": 0, "eval.baselines": (), "refine.name": "none"})

    @property
    def components(self) -> dict[str, Component]:
        """Every section that names a class, by its key."""
        sections = {key: value for key, value in vars(self).items() if isinstance(value, Component)}
        listed = {f"{key}.{name}": one for key in ("callbacks", "loggers") for name, one in vars(self)[key].items()}
        return sections | listed

    @property
    def output(self) -> Path:
        return Path(self.output_dir).expanduser()

    @property
    def is_dota(self) -> bool:
        """Whether the dataset also gets DOTA's own score and files."""
        return "dota" in (self.dataset.name, self.dataset.format)

    @property
    def trains(self) -> bool:
        return self.branch.name != "zero_shot"

    @property
    def has_rounds(self) -> bool:
        return self.branch.name in ("pseudo", "both")

    @property
    def generates(self) -> bool:
        return self.branch.name in ("generative", "both")

    @property
    def refines(self) -> bool:
        return self.trains and self.refine.name != "none"

    @property
    def has_lora(self) -> bool:
        return self.trains and self.lora.rank > 0

    @property
    def lora_comes_last(self) -> bool:
        return self.has_lora and self.lora.name == "after_finetune"

    @property
    def baselines(self) -> tuple[str, ...]:
        """The requested baselines that exist for this detector and come before this run's own model."""
        exists = {
            "zero_shot": self.trains and self.detector.open_vocabulary,
            "finetune": self.has_rounds or self.generates or self.lora_comes_last,
        }
        return tuple(name for name in exists if exists[name] and name in self.eval.baselines)

    @property
    def fine_tunes(self) -> bool:
        """Whether the run has a plain fine-tune, as its first stage or as a baseline."""
        return self.trains and (not self.warms_up or "finetune" in self.baselines)

    @property
    def warms_up(self) -> bool:
        return self.generates or (self.has_rounds and not self.threshold.is_algorithm_1)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        detector = self.detector
        if not self.trains and not detector.open_vocabulary:
            raise UserError(
                f"branch=zero_shot needs a detector that reads class names, and {detector.name} is closed-set. "
                "Use detector=owlvit, or train it with branch=finetune."
            )
        if not self.trains and self.eval.split in ("rest", "support"):
            raise UserError(
                f"eval.split={self.eval.split} depends on the support set, and branch=zero_shot draws none. "
                "Use eval.split=val, or add eval.baselines=zero_shot to a run that trains."
            )
        if self.has_rounds and not self.branch.rounds:
            raise UserError(
                f"branch={self.branch.name} needs branch.rounds of 1 or more. For no rounds, use branch=finetune."
            )
        if self.threshold.is_algorithm_1 and self.threshold.score is None:
            raise UserError("threshold=paper needs a number in threshold.score. To do without, use threshold=auto.")
        if self.lora.rank and not set(detector.lora_parts) & set(detector.parts):
            raise UserError(f"detector.lora_parts leaves nothing to adapt. Choose from {', '.join(detector.parts)}.")
        if self.trains and detector.batch_size % (shares := self.train.devices * self.train.accumulate):
            sharers = [f"train.{key}={n}" for key in ("devices", "accumulate") if (n := getattr(self.train, key)) > 1]
            raise UserError(
                f"{' with '.join(sharers)} cannot share a batch of {detector.batch_size} images evenly. "
                f"Set detector.batch_size to a multiple of {shares}."
            )
        if self.train.workers not in ("auto", 0) and sys.platform != "linux":
            raise UserError("DataLoader workers are forked, which is safe only on Linux. Remove train.workers.")
        if not detector.weights and is_ours(detector.target):
            raise UserError(f"detector={detector.name} needs a hub id or a folder. Add detector.weights=ID.")
        if detector.weights and "://" in detector.weights and not set(detector.weights).isdisjoint("@?"):
            raise UserError(
                "detector.weights is an address with a login or a query, which would be saved with every run. "
                "Download the file yourself, and give its path."
            )
        if detector.prompt is not None and "{}" not in detector.prompt:
            raise UserError("detector.prompt needs {} where the class goes: \"detector.prompt='a photo of a {}'\".")
        if isinstance(self.dataset.tile, int) and 2 * (self.dataset.tile_overlap or 0) > self.dataset.tile:
            raise UserError(f"dataset.tile_overlap={self.dataset.tile_overlap} is over half of dataset.tile. Lower it.")
        if self.dataset.format != "demo" and self.dataset.root is None:
            raise UserError(f"dataset={self.dataset.name} needs its folder. Add dataset.root=DIR.")
        if self.dataset.format == "demo" and self.dataset.root is not None:
            raise UserError("dataset.root is set, but the demo draws its own images. Add dataset=coco, or your format.")
        return self
