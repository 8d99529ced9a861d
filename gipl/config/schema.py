"""The type and range of every setting. The values themselves are in `conf/`."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from gipl.errors import UserError


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_version(value: object) -> object:
    return f"{value:.1f}" if isinstance(value, int | float) and round(value, 1) == value else value


def _as_set(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(values)))


# A choice of several names, in which order and repeats mean nothing, and one name needs no brackets.
AS_LIST, AS_SET = BeforeValidator(_as_list), AfterValidator(_as_set)

Count = Annotated[int, Field(ge=1, strict=True)]
Natural = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, Field(min_length=1)]

Part = Literal["backbone", "text", "head"]
Parts = Annotated[tuple[Part, ...], AS_LIST, AS_SET]
Option = Literal["proposals", "sampling_steps", "pool_last_step"]  # the settings that only some detectors read
Flip = Literal["horizontal", "vertical"]
Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "float32", "bfloat16"]
# A saved model names its class, so only our own classes may be named.
Target = Annotated[str, Field(pattern=r"^gipl\.detectors(\.[A-Za-z]\w*)+$")]

QWEN_SIDES = (512, 2048)  # of the smallest and the largest square whose area its API takes


class Frozen(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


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
    version: Annotated[Literal["1.0", "1.5", "2.0"] | None, BeforeValidator(_as_version)]
    holdout: Annotated[float, Field(ge=0, lt=1)]
    holdout_seed: Natural
    unlabelled: Text | None
    max_unlabelled: Count
    tile: Annotated[int, Field(ge=32, strict=True)] | None
    tile_overlap: Natural | None
    prompts: dict[str, Text]
    prompts_file: Text | None
    words: dict[str, Text]
    domain: Text
    source: Text | None
    layout: tuple[str, ...]


class DetectorConfig(Frozen):
    name: Text
    target: Target = Field(alias="_target_")
    weights: Text
    vocabulary: Text | None
    prompt: Text | None
    image_size: Annotated[int, Field(ge=32, le=4096)]
    nms: Fraction
    options: tuple[Option, ...]
    proposals: Annotated[Count, Field(le=10_000)]
    sampling_steps: Annotated[Count, Field(le=100)]
    pool_last_step: bool
    parts: Parts
    freeze: Parts
    lora_parts: Parts
    batch_size: Count
    epochs: Natural
    min_steps: Count
    lr: Positive
    backbone_lr: Positive
    class_lr: Positive
    lora_lr: Positive
    weight_decay: Annotated[float, Field(ge=0)]
    clip: Positive
    flips: Annotated[tuple[Flip, ...], AS_LIST, AS_SET]

    @property
    def open_vocabulary(self) -> bool:
        return self.prompt is not None


class BranchConfig(Frozen):
    name: Literal["zero_shot", "finetune", "pseudo", "generative", "both"]
    rounds: Natural | Literal["auto"]


class ThresholdConfig(Frozen):
    name: Literal["auto", "paper"]
    score: Fraction | None
    nms: Fraction

    @model_validator(mode="before")
    @classmethod
    def _score_selects_algorithm_1(cls, values: object) -> object:
        if isinstance(values, dict) and values.get("score") is not None:
            return {**values, "name": "paper"}
        return values


class LoraConfig(Frozen):
    name: Literal["direct", "after_finetune"]
    rank: Annotated[Natural, Field(le=4096)]
    alpha: Positive
    also_train: Parts


class Augment(Frozen):
    """The share of training images that each change is made to."""

    mosaic: Share
    colour: Share
    mixup: Share
    crop: Share
    shrink: Share

    @property
    def changes_images(self) -> bool:
        return any(getattr(self, change) for change in Augment.model_fields)


class AugmentConfig(Augment):
    name: Text


class GeneratorConfig(Frozen):
    name: Literal["compose", "qwen", "diffusers", "folder"]
    target: str = Field(alias="_target_", pattern=r"^gipl\.generate(\.[A-Za-z]\w*)+$")
    per_image: Annotated[Count, Field(le=1000)]
    min_images: Annotated[Natural, Field(le=100_000)]
    share: Annotated[float, Field(ge=0, lt=1)]
    folder: Text | None
    store: Text | None
    model: Text | None
    prompt: Text
    size: Annotated[int, Field(ge=32, le=QWEN_SIDES[1])]
    steps: Count
    url: Text
    max_images: Natural

    @model_validator(mode="before")
    @classmethod
    def _a_folder_replaces_the_generator(cls, values: object) -> object:
        return {**values, "name": "folder"} if isinstance(values, dict) and values.get("folder") else values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.reads_prompts and not self.model:
            raise UserError(f"generator={self.name} needs generator.model. Leave it set.")
        if self.costs_money and self.size < QWEN_SIDES[0]:
            raise UserError("generator=qwen takes a generator.size from {} to {}. Raise it.".format(*QWEN_SIDES))
        address = urlsplit(self.url)
        on_this_machine = address.scheme == "http" and address.hostname in ("127.0.0.1", "::1", "localhost")
        is_safe = address.hostname and (address.scheme == "https" or on_this_machine)
        if not set(self.url).isdisjoint("@?") or (self.costs_money and not is_safe):
            raise UserError(
                "generator.url (or DASHSCOPE_HTTP_BASE_URL) must be an https address with no login or query, as in "
                "https://dashscope.aliyuncs.com/api/v1. The key goes in DASHSCOPE_API_KEY."
            )
        return self

    @property
    def reads_prompts(self) -> bool:
        return self.name in ("qwen", "diffusers")

    @property
    def costs_money(self) -> bool:
        return self.name == "qwen"

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc


class LoggerConfig(Frozen):
    name: Literal["csv", "wandb"]
    project: Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$")]  # W&B's own rule
    entity: Text | None
    group: Text | None
    offline: bool


class TrainConfig(Frozen):
    steps: Count | None
    equal_steps: bool
    device: Device
    devices: Annotated[Count, Field(le=64)]
    accumulate: Count
    checkpointing: bool
    precision: Precision
    cache_gb: Annotated[float, Field(ge=0)]
    save_every: Annotated[float, Field(ge=0)]


class SelectConfig(Frozen):
    split: Literal["train", "val"] | None
    images: Count
    checkpoints: Annotated[Count, Field(le=100)]


class EvalConfig(Frozen):
    split: Literal["auto", "test", "val", "rest", "support"]
    max_detections: Count | Literal["auto"]
    baselines: Annotated[tuple[Literal["zero_shot", "finetune"], ...], AS_LIST, AS_SET]


class Config(Frozen):
    dataset: DatasetConfig
    detector: DetectorConfig
    branch: BranchConfig
    threshold: ThresholdConfig
    lora: LoraConfig
    augment: AugmentConfig
    generator: GeneratorConfig
    logger: LoggerConfig
    train: TrainConfig
    select: SelectConfig
    eval: EvalConfig
    shots: Count | Literal["all"]
    shot: Literal["instance", "image", "file"]
    seed: Annotated[Natural, Field(lt=2**32)]
    data_dir: Text
    output_dir: Text
    dry_run: bool

    def settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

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
    def has_lora(self) -> bool:
        return self.trains and self.lora.rank > 0

    @property
    def baselines(self) -> tuple[str, ...]:
        """The requested baselines that exist for this detector and come before this run's own model."""
        exists = {
            "zero_shot": self.trains and self.detector.open_vocabulary,
            "finetune": self.has_rounds or self.generates or (self.has_lora and self.lora.name == "after_finetune"),
        }
        return tuple(name for name in exists if exists[name] and name in self.eval.baselines)

    @property
    def fine_tunes(self) -> bool:
        """Whether it has a first stage on the given boxes alone, in place of a warm-up or as a baseline."""
        return self.trains and (not self.warms_up or "finetune" in self.baselines)

    @property
    def warms_up(self) -> bool:
        return self.generates or (self.has_rounds and self.threshold.name == "auto")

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
        if self.threshold.name == "paper" and self.threshold.score is None:
            raise UserError("threshold=paper needs a number in threshold.score. To do without, use threshold=auto.")
        if self.lora.rank and not set(detector.lora_parts) & set(detector.parts):
            raise UserError(f"detector.lora_parts leaves nothing to adapt. Choose from {', '.join(detector.parts)}.")
        if self.trains and detector.batch_size % (shares := self.train.devices * self.train.accumulate):
            sharers = [f"train.{key}={n}" for key in ("devices", "accumulate") if (n := getattr(self.train, key)) > 1]
            raise UserError(
                f"{' with '.join(sharers)} cannot share a batch of {detector.batch_size} images evenly. "
                f"Set detector.batch_size to a multiple of {shares}."
            )
        if "://" in detector.weights and not set(detector.weights).isdisjoint("@?"):
            raise UserError(
                "detector.weights is an address with a login or a query, which would be saved with every run. "
                "Download the file yourself, and give its path."
            )
        if detector.prompt is not None and "{}" not in detector.prompt:
            raise UserError("detector.prompt needs {} where the class goes: \"detector.prompt='a photo of a {}'\".")
        if self.dataset.tile and 2 * (self.dataset.tile_overlap or 0) > self.dataset.tile:
            raise UserError(f"dataset.tile_overlap={self.dataset.tile_overlap} is over half of dataset.tile. Lower it.")
        if self.dataset.format != "demo" and self.dataset.root is None:
            raise UserError(f"dataset={self.dataset.name} needs its folder. Add dataset.root=DIR.")
        if self.dataset.format == "demo" and self.dataset.root is not None:
            raise UserError("dataset.root is set, but the demo draws its own images. Add dataset=coco, or your format.")
        return self
