"""Which pretrained weights run their frozen transformer blocks in int8 on a CPU."""

from collections.abc import Iterable

from gipl.config.fields import Precision
from gipl.hub.weights import Pretrained

# Some transformers have outlying activations that int8 ruins, so `auto` takes only weights whose accuracy was measured.
MEASURED = {
    "a26fbc34cc3ea366": "google/owlvit-base-patch32",
    "68073bea22771c9d": "facebook/dinov2-small",
    "5aa04fbc1edf2cd7": "facebook/sam2.1-hiera-tiny",
}


def in_int8(precision: Precision, weights: Iterable[Pretrained]) -> tuple[str, ...]:
    """The digests of those of the `weights` that run in int8 under this `train.precision`."""
    digests = (base.identity.digest for base in weights)
    return tuple(one for one in digests if precision == "int8" or (precision == "auto" and one in MEASURED))
