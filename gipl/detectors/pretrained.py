"""Loading a transformers model so that every weight is accounted for."""

from typing import Any

import torch
from safetensors import SafetensorError
from transformers.utils.logging import disable_progress_bar

from gipl.errors import UserError, listing
from gipl.files import read_json
from gipl.runs.weights import Pretrained

UNUSED_BUFFERS = ("num_batches_tracked", "position_ids")  # in published files, but no part of the function


def load_network(architecture: Any, base: Pretrained) -> Any:
    """The network in float32. A weight that is missing, extra or of another shape is an error, never left random."""
    name, wanted = base.identity.weights, architecture.config_class.model_type
    found = read_json(base.folder / "config.json").get("model_type")
    if found != wanted:
        raise UserError(f"The weights {name} are a model of type {found}, not {wanted}. Choose the detector to match.")
    disable_progress_bar()
    try:
        network, report = architecture.from_pretrained(
            base.folder,
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    except (OSError, SafetensorError) as error:
        raise UserError(f"The weights in {base.folder} cannot be read ({error}). Download them again.") from error
    faults = [
        *(f"missing: {key}" for key in report["missing_keys"]),
        *(f"unexpected: {key}" for key in report["unexpected_keys"] if not key.endswith(UNUSED_BUFFERS)),
        *(f"of another shape: {key}" for key, *_ in report["mismatched_keys"]),
    ]
    if faults:
        raise UserError(
            f"The weights {name} do not fit {architecture.__name__}. Use weights saved from that class."
            f"{listing(sorted(faults), 5)}"
        )
    return network
