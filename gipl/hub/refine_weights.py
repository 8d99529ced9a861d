"""Fetching the second stage's pretrained models, and checking their kind before anything is trained."""

from collections.abc import Sequence

from gipl.errors import UserError
from gipl.hub.weights import Pretrained, fetch, model_class

# transformers' class for each model type that will do.
ENCODERS = {"dinov2": "Dinov2Model", "dinov2_with_registers": "Dinov2WithRegistersModel"}
SEGMENTERS = {"sam2": "Sam2Model", "sam2_video": "Sam2Model"}


def encoder_class(base: Pretrained) -> str:
    return model_class(base, ENCODERS, "Give refine.encoder a DINOv2 model.")


def segmenter_class(base: Pretrained) -> str:
    return model_class(base, SEGMENTERS, "Give refine.segmenter a SAM 2 model, or null.")


def fetch_refine_weights(names: Sequence[str]) -> tuple[Pretrained, ...]:
    """`names` are the encoder's and, if there is one, the segmenter's."""
    try:
        bases = tuple(map(fetch, names))
    except UserError as error:
        settings = "They are the second stage's, in refine.encoder or refine.segmenter, and refine=none needs neither."
        raise UserError(f"{error} {settings}") from error
    for base, check in zip(bases, (encoder_class, segmenter_class), strict=False):
        check(base)
    return bases
