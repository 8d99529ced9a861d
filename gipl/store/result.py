"""`result.json`: the record of a finished run."""

from pathlib import Path
from typing import Any

from gipl.config.fields import Frozen
from gipl.errors import UserError
from gipl.files import read_json
from gipl.hub.card import RESULT

FORMAT_VERSION = 1
ANALYSIS, WORST = "analysis.json", "errors.jpg"  # beside the result of a scored run, except in the first release
PAGE = "run.html"
READ = {"config", "identity", "metrics", "baselines", "rounds", "generated", "data", "trainable_weights", "total_steps"}

# The metrics that describe the boxes which reach the run's default threshold. The first release did not record them.
AT_THRESHOLD = ("precision", "recall", "F1", "best_F1", "count_ratio")

Result = dict[str, Any]


class Identity(Frozen):
    """What a report needs to tell which runs may share a cell, and which one is another's baseline."""

    dataset: str
    scored: str  # a digest of the scored images, their boxes and the class names
    scored_split: str
    scored_images: int
    max_detections: int
    # Each input that the settings only name, as "KIND: NAME", with a digest of its content, which may change later.
    inputs: dict[str, str]
    model: str  # the key of this run's scores
    baseline: str | None  # the key of the scores of the plain fine-tune on the same support set, with the same seed
    before: dict[str, str]  # the keys of the earlier models that the run scores, by name


def read_analysis(folder: Path) -> dict[str, Any] | None:
    return read_json(folder / ANALYSIS) if (folder / ANALYSIS).is_file() else None


def read_result(folder: Path) -> Result:
    try:
        result = read_json(folder / RESULT)
    except UserError as error:
        raise UserError(f"{folder / RESULT} is damaged. Delete it, and run its command again.") from error
    if not isinstance(result, dict) or result.get("format_version") != FORMAT_VERSION:
        raise UserError(f"{folder / RESULT} is in a format that this gipl does not know. Upgrade gipl.")
    if lacking := sorted(READ - result.keys()):
        raise UserError(f"{folder / RESULT} lacks {', '.join(lacking)}. Delete it, and run its command again.")
    return result
