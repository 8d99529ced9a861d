"""The type and range of the second stage's settings. The values in use are in `conf/`, not here (see `Frozen`)."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from gipl.config.fields import Count, Fraction, Frozen, NonNegative, Positive, Share, Text


def _not_all_zero(weights: tuple[float, ...]) -> tuple[float, ...]:
    if not any(weights):
        raise ValueError("At least one of the four must be above 0")
    return weights


# One for each part of a descriptor: the crop's middle layer, the crop's last layer, the map, and the map's contrast.
PartWeights = Annotated[tuple[NonNegative, NonNegative, NonNegative, NonNegative], AfterValidator(_not_all_zero)]


class RefinerSettings(Frozen):
    """`docs/method.md` explains them."""

    max_images: Count = 150
    min_proposals: Annotated[Count, Field(le=2000)] = 48
    crop_size: Annotated[int, Field(ge=28, le=518)] = 98
    map_patches: Annotated[int, Field(ge=4, le=6400)] = 1024

    kernel_parts: PartWeights = (1.0, 1.0, 0.8, 0.5)
    prototype_parts: PartWeights = (1.0, 1.0, 0.0, 0.0)
    guess_score_weight: float = 0.3
    guess_prototype_weight: float = 12
    look_alike_weight: NonNegative = 80
    prior_similarity: Annotated[float, Field(ge=-1, le=1)] = 0.05
    kernel_gamma: Positive = 1.5
    ridge: Positive = 1.5
    given_weight: Positive = 10
    max_objects: Annotated[Count, Field(le=10_000)] = 2400
    max_background: Annotated[Count, Field(le=10_000)] = 1200

    class_score_weight: float = 0.23
    class_response_weight: float = 2.7
    score_weight: float = 0.15
    response_weight: float = 2.4
    size_weight: float = -0.32
    fragment_weight: float = -5.3
    bias: float = 2.8

    min_score: Annotated[float, Field(gt=0, lt=1)] = 0.25
    count_factor: Positive = 1.4
    count_weight: Share = 0.5
    prior_objects: NonNegative = 30

    segmenter_tiles: Annotated[Count, Field(le=36)] = 6
    tighten_from: Fraction = 0.05
    outline_error: Positive = 0.06


class RefineConfig(RefinerSettings):
    name: Literal["auto", "none"] = "none"
    encoder: Text = "facebook/dinov2-small"
    segmenter: Text | None = "facebook/sam2.1-hiera-tiny"

    @property
    def weights(self) -> tuple[str, ...]:
        return (self.encoder, self.segmenter) if self.segmenter else (self.encoder,)
