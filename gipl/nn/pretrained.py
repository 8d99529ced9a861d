"""Opening pretrained weights, from transformers' folder or from one checkpoint."""

from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor
from transformers.models.auto import modeling_auto
from transformers.utils.logging import disable_progress_bar, enable_progress_bar, is_progress_bar_enabled

from gipl.errors import UserError
from gipl.files import read_json
from gipl.garbage import paused_gc
from gipl.hub.weights import Pretrained, model_class
from gipl.nn.checkpoints import read_tensors
from gipl.nn.layout import check_keys

MODEL_CLASSES = {
    **modeling_auto.MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES,
    **modeling_auto.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES,
}
UNUSED_BUFFERS = ("num_batches_tracked", "position_ids")  # in published files, but no part of the function


def load_network(base: Pretrained, *architectures: str) -> Any:
    """The network in float32, as whichever of these classes of transformers its config calls for."""
    by_type = {kind: one for kind, one in MODEL_CLASSES.items() if one in architectures}
    return load_model(base, model_class(base, by_type, "Choose the detector to match."))


@paused_gc()  # transformers imports each model's code when it is first used
def load_model(base: Pretrained, architecture: str, may_hold_more: bool = False) -> Any:
    """With `may_hold_more`, the weights may have parts that this class of transformers lacks."""
    had_bars = is_progress_bar_enabled()
    disable_progress_bar()
    try:
        network, report = getattr(transformers, architecture).from_pretrained(
            base.path,
            dtype=torch.float32,
            use_safetensors=True,
            use_kernels=False,  # or on a GPU, transformers would download compiled code from the hub, and run it
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    except (OSError, SafetensorError) as error:
        raise UserError(f"The weights in {base.path} cannot be read ({error}). Download them again.") from error
    finally:
        if had_bars:
            enable_progress_bar()
    check_keys(
        base,
        architecture,
        missing=report["missing_keys"],
        unexpected=[key for key in report["unexpected_keys"] if not (may_hold_more or key.endswith(UNUSED_BUFFERS))],
        misshapen=[key for key, *_ in report["mismatched_keys"]],
    )
    return network


def read_preprocessor(base: Pretrained) -> dict[str, Any]:
    path = base.path / "preprocessor_config.json"
    return read_json(path) if path.is_file() else {}


def pretrained_size(base: Pretrained) -> int | None:
    """The side of the square, or the short side, that the weights' own preprocessor resizes to."""
    size = read_preprocessor(base).get("size")
    return size.get("shortest_edge") or size.get("height") if isinstance(size, dict) else size


def load_tokenizer(kind: Any, base: Pretrained, words: int) -> Any:
    tokenizer = kind.from_pretrained(base.path)
    if len(tokenizer) < words:  # without its files, a tokenizer comes out empty and says nothing
        raise UserError(f"The weights in {base.path} lack their tokenizer. Save the processor into that folder too.")
    return tokenizer


def read_checkpoint(base: Pretrained) -> dict[str, Tensor]:
    if base.path.is_dir():
        raise UserError(
            f"The weights {base.identity.weights} are a folder, and this detector needs its own checkpoint file. "
            "Give that file, or choose the detector to match."
        )
    return read_tensors(base.path)
