"""A run's folder: its status and log while it runs, and the labels that it exports."""

import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gipl.data.export import coco_file, ids_for_all
from gipl.data.pictures import save_sheet
from gipl.data.records import Images
from gipl.data.task import Task
from gipl.errors import UserError
from gipl.files import write_json
from gipl.runs.labels import load_labels
from gipl.runs.plan import Plan
from gipl.runs.specs import Stage
from gipl.terminal import log, logging_to

RESULT = "result.json"  # written last, so a run that has one is finished
MODEL = "model"


def is_finished(folder: Path) -> bool:
    return (folder / RESULT).is_file()


@contextmanager
def running(folder: Path) -> Iterator[None]:
    """Keep `run.log`, and the state of the run in `status.json`."""
    status = folder / "status.json"
    write_json(status, {"state": "running"})
    with logging_to(folder / "run.log"):
        try:
            yield
        except BaseException as error:
            log.error(error if isinstance(error, UserError) else traceback.format_exc())
            reason = str(error) if isinstance(error, Exception) else "It was stopped."
            with suppress(OSError):  # a full disk must not hide the first error
                write_json(status, {"state": "failed", "error": reason})
            raise
    write_json(status, {"state": "finished"})


def export_labels(path: Path, images: Images, task: Task, title: str) -> None:
    """Labels of the support images as a COCO file, with a picture of the same name beside it."""
    write_json(path, coco_file(images, task.classes, ids_for_all(task.classes, task.support.category_ids)))
    if images:
        save_sheet(path.with_suffix(".jpg"), images, task.classes, title)


def export_rounds(plan: Plan, stage: Stage) -> list[dict[str, Any]]:
    """Write the labels of each of the stage's rounds, and count them."""
    task, summaries = plan.task, []
    for number in range(1, stage.rounds.count + 1 if stage.rounds else 1):
        images = load_labels(stage.folder_in(plan.store), number, task.support.images)
        export_labels(plan.folder / "labels" / f"round_{number}.json", images, task, f"Labels of round {number}")
        found = [box for image in images for box in image.boxes if box.source == "pseudo"]
        counts = Counter(box.label for box in found if not box.ignore)
        summaries.append(
            {
                "round": number,
                "pseudo_boxes": counts.total(),
                "ignored_regions": len(found) - counts.total(),
                "per_class": {name: counts[label] for label, name in enumerate(task.classes)},
            }
        )
    return summaries
