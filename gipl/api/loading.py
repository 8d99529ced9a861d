"""Loading the parts of a finished run's model: its detector, its second stage, and its settings for the output."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from gipl.api.isolation import isolated
from gipl.config.fields import Device
from gipl.errors import UserError
from gipl.evaluation.min_score import WITHOUT_IMAGES
from gipl.garbage import paused_gc
from gipl.hub.card import MODEL, REFINER, Output, RefinerCard, read_run_card
from gipl.hub.specs import Compute
from gipl.hub.weights import Pretrained, fetch
from gipl.terminal import waiting

if TYPE_CHECKING:
    from gipl.inference.runner import Runner
    from gipl.refine.refiner import Refiner

PathLike = str | os.PathLike[str]
RefineChoice = Literal["auto", "none"]


class Parts(NamedTuple):
    runner: "Runner"
    output: Output
    refiner: "Refiner | None"


def check_device(device: str) -> None:
    if device not in get_args(Device):
        raise UserError(f"There is no device {device}. Choose from {', '.join(get_args(Device))}.")


def load_parts(
    run: Path,
    weights: PathLike | None,
    refine_weights: Sequence[PathLike],
    refine: RefineChoice,
    device: Device,
    allow: Sequence[str],
    config_dir: str | Path | None,
    float32: bool = False,
) -> Parts:
    """The arguments are those of `gipl.load`. With `float32`, no layer runs in a lower precision."""
    card, output = read_run_card(run, allow)
    check_device(device)
    if refine not in get_args(RefineChoice):
        raise UserError(f'refine={refine!r} is neither "auto" nor "none". Choose one of those.')
    saved = card.refiner
    if saved and refine == "none":
        output = output.model_copy(update={"min_score": saved.detector_min_score or WITHOUT_IMAGES})
        saved = None
    with isolated([config_dir] if config_dir else []):
        try:
            base = fetch(
                str(weights or card.base.weights), card.base.vocabulary, None if weights else card.base.revision
            )
        except UserError as error:
            raise UserError(f"{error} Pass their path with --weights, or as `weights` to gipl.load.") from error
        bases = _refine_weights(saved, [str(path) for path in refine_weights], run)
        with waiting("Loading the model"), paused_gc():
            # torch takes seconds to import.
            from gipl.inference.model_files import for_prediction, load_runner
            from gipl.refine.refiner import Models, load_refiner

            compute = Compute(device=device, precision="float32" if float32 else output.precision)
            runner = for_prediction(
                load_runner(card.model, base, compute, run / MODEL, int8=() if float32 else output.int8)
            )
            if not saved:
                return Parts(runner, output, None)
            models = Models.load(bases, runner.hardware, runner.cache, saved.settings)
            return Parts(runner, output, load_refiner(run / MODEL / REFINER, models, saved.settings, saved.proposing))


def _refine_weights(card: RefinerCard | None, moved: Sequence[str], run: Path) -> tuple[Pretrained, ...]:
    wanted = card.weights if card else ()
    if moved and len(moved) != len(wanted):
        names = " and ".join(identity.weights for identity in wanted) or "no second stage"
        raise UserError(f"{run} has {names}. Give --refine-weights one path for each of its second stage's models.")
    try:
        bases = tuple(map(fetch, moved)) or tuple(fetch(one.weights, revision=one.revision) for one in wanted)
    except UserError as error:
        remedy = "Pass the second stage's paths with --refine-weights, or as `refine_weights` to gipl.load."
        raise UserError(f"{error} {remedy}") from error
    for identity, base in zip(wanted, bases, strict=True):
        if identity.digest != base.identity.digest:
            raise UserError(
                f"The second stage in {run} was fitted with other weights than those now in {base.path}. "
                f"Use the original {identity.weights}, or train again into a new output_dir."
            )
    return bases
