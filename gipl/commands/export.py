"""`gipl export`: a finished run's model as one ONNX file, which needs only onnxruntime."""

from collections.abc import Sequence
from pathlib import Path

from gipl.api.isolation import isolated
from gipl.api.loading import RefineChoice, load_parts
from gipl.errors import UserError
from gipl.files import atomic_write
from gipl.hub.card import ModelCard, read_run_card
from gipl.terminal import counted, say, waiting

FILE = "model.onnx"
EXPORTABLE = ("gipl.detectors.owlvit.OwlVit", "gipl.detectors.owlvit.Owlv2", "gipl.detectors.detr.Detr")


def export(
    run: Path,
    out: Path,
    min_score: float | None,
    refine: RefineChoice,
    float32: bool,
    single_tile: bool,
    weights: str | None,
    refine_weights: Sequence[str],
) -> None:
    card, _ = read_run_card(run, allowed=None)  # loading takes seconds, so every quick check comes first
    _check_exportable(card, run, single_tile)
    if refine == "none" and card.refiner and card.refiner.detector_min_score is None and min_score is None:
        raise UserError(
            f"{run} has no threshold for its detector alone. Give one with --min-score: "
            "gipl predict --refine none chooses one from your images, and prints it."
        )
    if (out / FILE).is_dir():
        raise UserError(f"{out / FILE} is a folder. Give another --out.")
    out.mkdir(parents=True, exist_ok=True)
    say(f"Exporting {run}. This takes up to a few minutes.")
    with isolated():
        runner, output, refiner = load_parts(run, weights, refine_weights, refine, "cpu", (), None, float32=True)
        min_score = output.min_score if min_score is None else min_score
        output = output.model_copy(update={"min_score": min_score, "int8": () if float32 else output.int8})
        with waiting("Tracing the model"):
            from gipl.export.model import exported

            content = exported(runner, refiner, output)
    with atomic_write(out / FILE) as draft:
        draft.write_bytes(content)
    classes = counted(len(card.model.classes), "class")
    say(f"Wrote {out / FILE}: {len(content) / 1e6:,.0f} MB, {classes}, and boxes that score {min_score:g} or more.")
    if tiling := card.model.tiling:
        say(f"Give it tiles of {tiling.size} px that overlap by {tiling.overlap} px, and merge their boxes.", "yellow")


def _check_exportable(card: ModelCard, run: Path, single_tile: bool) -> None:
    if card.model.target not in EXPORTABLE:
        raise UserError(
            f"The detector of {run} is {card.model.target}, which cannot be exported. "
            "Train with detector=owlvit, owlv2, detr or hf, or use this run through gipl predict or gipl.load."
        )
    if (tiling := card.model.tiling) and not single_tile:
        raise UserError(
            f"{run} cuts images into tiles of {tiling.size} px, which an exported model cannot do. Add --single-tile "
            "for a model that takes one tile at a time, or train again with dataset.tile=null."
        )
    if single_tile and not tiling:
        raise UserError(f"--single-tile is for a run with tiles, and {run} has none. Remove it.")
