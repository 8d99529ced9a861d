"""The page of one run: what it finds, what it gets wrong, and then how it was trained."""

from collections.abc import Iterable
from pathlib import Path

from gipl.config.schema import Config
from gipl.pages.analysis_view import analysis_view
from gipl.pages.render import embedded, render
from gipl.store.result import PAGE, Result, read_analysis
from gipl.store.run_folder import PREVIEWS
from gipl.tracking.summary import BASELINES, estimate_in_words, method_name

Pictures = dict[Path, str]  # each with its caption


def previews(folder: Path, result: Result) -> tuple[Pictures, Pictures]:
    """The run's pictures of its outcome, and those of its training."""
    outcome = {"predictions": "Predictions", "errors": "The images with the most mistakes"}
    rounds = {f"round_{one['round']}": f"Labels of round {one['round']}" for one in result["rounds"]}
    training = {"support": "The given boxes", "generated": "Generated images", **rounds, "curves": "Loss"}

    def present(captions: dict[str, str]) -> Pictures:
        return {path: text for name, text in captions.items() if (path := folder / PREVIEWS / f"{name}.webp").is_file()}

    return present(outcome), present(training)


def captioned(pictures: Pictures) -> Iterable[tuple[str, str]]:
    return ((caption, embedded(path)) for path, caption in pictures.items())


def write_run_page(folder: Path, result: Result) -> None:
    analysis, (outcome, training) = read_analysis(folder), previews(folder, result)
    estimate = result.get("cross_validation") or {}
    render(
        "pages/run_page.html",
        folder / PAGE,
        folder=folder.resolve().name,
        result=result,
        method=method_name(Config.model_validate(result["config"])),
        estimate=estimate_in_words(estimate) if estimate.get("folds") else None,
        outcome=captioned(outcome),
        training=captioned(training),
        analysis=analysis,
        view=analysis and analysis_view(analysis, result["data"]["classes"], result["min_score"]),
        baselines=BASELINES,
    )
