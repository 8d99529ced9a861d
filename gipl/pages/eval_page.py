"""The page of `gipl eval`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gipl.pages.analysis_view import analysis_view
from gipl.pages.render import embedded, render


def write_eval_page(path: Path, scored: Mapping[str, Any], worst: Path | None) -> None:
    """`scored` is what `eval.json` holds."""
    view = analysis_view(scored["analysis"], scored["classes"]["model"], scored["min_score"])
    render("pages/eval_page.html", path, **scored, worst=worst and embedded(worst), view=view)
