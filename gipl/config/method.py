"""The type and range of the method's hyperparameters. The values in use are in `conf/`, not here (see `Frozen`)."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from gipl.config.component import Component, Target
from gipl.config.fields import Count, Fraction, Frozen, Natural, NonNegative, Parts, Positive, Share, Text, applies
from gipl.errors import UserError

CALIBRATED, ALGORITHM_1 = "gipl.pseudo.labellers.Calibrated", "gipl.pseudo.labellers.FixedThreshold"
GENERATORS = {
    "gipl.generate.compose.Compose": "compose",
    "gipl.generate.qwen.Qwen": "qwen",
    "gipl.generate.pipeline.Pipeline": "diffusers",
}
QWEN_SIDES = (512, 2048)  # of the smallest and the largest square whose area its API takes

ASKS_A_MODEL = applies("It applies to a generator that prompts a model, and not under generator.folder.")
BUYS = applies("Only generator=qwen buys images.")
MAKES = applies("It applies while generator.share is above 0 and generator.folder is not set.")
COMPOSES = applies("It applies only to generator=compose.")


class BranchConfig(Frozen):
    name: Literal["zero_shot", "finetune", "pseudo", "generative", "both"]
    rounds: Annotated[Natural | Literal["auto"], applies("Only branch=pseudo and branch=both have rounds.")]
    round_length: Annotated[Positive, applies("It applies to rounds and passes, unless train.steps is set.")] = 0.5


class WarmupConfig(Frozen):
    max_steps: Count = 140
    steps_per_image: Count = 30
    lr_scale: Positive = 0.3
    prior_images: NonNegative = 1
    ignore_top: Share = 0.25


class Proposing(Frozen):
    """How candidates become proposals with probabilities, for the default labeller and for the second stage."""

    score_weight: float = 1.6
    size_weight: float = -0.8
    enclosure_weight: float = -2.6
    few_boxes_weight: float = 0.9
    bias: float = 0
    size_spread: Positive = 0.3
    vote_flips: bool = True
    max_voters: Count = 8
    max_candidates: Count = 2000
    match_iou: Fraction = 0.5
    nms: Fraction = 0.5


class Calibration(Proposing):
    """The settings of the default labeller, which `docs/pseudo-labels.md` explains."""

    accept_threshold: Fraction = 0.6
    min_accept_threshold: Fraction = 0.2
    expected_share: Share = 0.5
    ignore_threshold: Fraction = 0.06
    ignore_regions: bool = True
    trust_full_labels: bool = True
    first_round_weight: Share = 0.5


class ThresholdConfig(Component, Calibration):
    """The pseudo-labeller."""

    model_config = Component.model_config

    target: Target = Field(CALIBRATED, alias="_target_")
    score: Fraction | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_score_selects_algorithm_1(cls, values: object) -> object:
        if (
            isinstance(values, dict)
            and values.get("score") is not None
            and values.get("_target_", CALIBRATED) == CALIBRATED
        ):
            return {**values, "name": "paper", "_target_": ALGORITHM_1}
        return values

    @property
    def is_algorithm_1(self) -> bool:
        return self.target == ALGORITHM_1

    @property
    def labeller(self) -> Self:
        """Only the settings that the chosen labeller can read."""
        return self.only("score", *(("nms", "match_iou") if self.is_algorithm_1 else Calibration.model_fields))


class Screening(Frozen):
    """How generated images that come without boxes are rejected or labelled."""

    generated_threshold: Fraction = 0.23
    min_difference: NonNegative = 0.5
    max_drift: Positive = 1.7


class GenerativeConfig(Screening):
    lr_scale: Positive = 0.5
    ignore_top: Share = 0.05
    passes: Annotated[Count, applies("Composed scenes come with their boxes, and get one pass.")] = 2


class Scenes(Frozen):
    """The settings of `generator=compose`."""

    min_objects: Annotated[Count, COMPOSES] = 6
    max_objects: Annotated[Count, Field(le=1000), COMPOSES] = 16
    max_cover: Annotated[Fraction, COMPOSES] = 0.4
    decoys: Annotated[Share, COMPOSES] = 0.5
    min_scale: Annotated[Positive, COMPOSES] = 0.7
    max_scale: Annotated[Positive, COMPOSES] = 1.4
    margin: Annotated[Fraction, COMPOSES] = 0.15


class GeneratorConfig(Component, Scenes):
    model_config = Component.model_config

    name: Text
    per_image: Annotated[Count, Field(le=1000), MAKES]
    min_images: Annotated[Natural, Field(le=100_000), MAKES]
    share: Annotated[float, Field(ge=0, lt=1)]
    folder: Annotated[Text | None, applies("With generator.share=0 no generated image is used.")]
    store: Annotated[Text | None, MAKES]
    model: Annotated[Text | None, ASKS_A_MODEL]
    prompt: Annotated[Text, ASKS_A_MODEL]
    size: Annotated[int, Field(ge=32, le=QWEN_SIDES[1]), ASKS_A_MODEL]
    steps: Annotated[Count, applies("Only generator=diffusers takes denoising steps.")]
    url: Annotated[Text, BUYS]
    max_images: Annotated[Natural, BUYS]

    @model_validator(mode="before")
    @classmethod
    def _a_folder_replaces_the_generator(cls, values: object) -> object:
        return {**values, "name": "folder"} if isinstance(values, dict) and values.get("folder") else values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind in ("qwen", "diffusers") and not self.model:
            raise UserError(f"generator={self.name} needs generator.model. Leave it set.")
        if self.kind == "qwen" and self.size < QWEN_SIDES[0]:
            raise UserError("generator=qwen takes a generator.size from {} to {}. Raise it.".format(*QWEN_SIDES))
        if self.min_objects > self.max_objects or self.min_scale > self.max_scale:
            raise UserError("generator.min_objects or generator.min_scale is above its maximum. Lower it.")
        address = urlsplit(self.url)
        on_this_machine = address.scheme == "http" and address.hostname in ("127.0.0.1", "::1", "localhost")
        is_safe = address.hostname and (address.scheme == "https" or on_this_machine)
        if not set(self.url).isdisjoint("@?") or (self.kind == "qwen" and not is_safe):
            raise UserError(
                "generator.url (or DASHSCOPE_HTTP_BASE_URL) must be an https address with no login or query, as in "
                "https://dashscope.aliyuncs.com/api/v1. The key goes in DASHSCOPE_API_KEY."
            )
        return self

    @property
    def kind(self) -> str:
        """compose, qwen, diffusers, folder, or plugin for a class of the user's."""
        return "folder" if self.name == "folder" else GENERATORS.get(self.target, "plugin")


class CompletenessConfig(Frozen):
    """The defaults only let older files load: a run that judges its images has these in its key."""

    max_missing: NonNegative = 0.35
    max_missing_one_box: NonNegative = 0.15
    max_with_objects: Share = 0.2


class LoraConfig(Frozen):
    name: Literal["direct", "after_finetune"]
    rank: Annotated[Natural, Field(le=4096), applies("branch=zero_shot trains nothing.")]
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


class ScheduleConfig(Component):
    target: Target = Field("gipl.training.schedule.WarmupCosine", alias="_target_")
    warmup_share: Share = 0.05


ADAMW = Component.model_validate({"_target_": "torch.optim.AdamW"})
