"""A run's folder: its status and log while it runs, and the labels that it exports."""

import logging
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import PIL.Image

from gipl.data.export import coco_file, ids_for_all
from gipl.data.hidden import precision_and_recall
from gipl.data.pictures import save_sheet
from gipl.data.records import Image, Images
from gipl.data.task import Task
from gipl.data.tiles import Window, merge, save_tiles
from gipl.errors import UserError, os_message
from gipl.files import remove_drafts, whole, write_json
from gipl.runs.labels import load_labels
from gipl.runs.plan import Plan
from gipl.runs.specs import Stage
from gipl.runs.status import Job, Status, stated_in, this_process, write_status
from gipl.stopping import Stopped
from gipl.terminal import log, logging_to, progress_log, track

LOG = "run.log"
PREVIEWS = "previews"
PREVIEW_SIZE = (960, 1600)


class _Progress(logging.Handler):
    def __init__(self, folder: Path, status: Status) -> None:
        super().__init__()
        self.folder, self.status = folder, status

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a run does not fail for want of a note on its progress
            write_status(self.folder, self.status.model_copy(update={"progress": record.getMessage()}))


@contextmanager
def running(folder: Path, job: Job | None) -> Iterator[None]:
    """Keep `run.log`, and the state of the run in `status.json`."""
    status = Status(state="running", process=this_process(), job=job)
    write_status(folder, status)
    progress_log.addHandler(notes := _Progress(folder, status))
    with logging_to(folder / LOG):
        try:
            yield
        except BaseException as error:
            log.error(error if isinstance(error, UserError | Stopped) else traceback.format_exc())
            if not (job and isinstance(error, Stopped)):  # a job that is stopped goes back to the queue
                with suppress(OSError):  # a full disk must not hide the first error
                    write_status(folder, Status(state="failed", error=reason_for(error), job=job))
            raise
        finally:
            progress_log.removeHandler(notes)


def tidy_up(folder: Path) -> None:
    """The last thing done to a finished run. A process may have been killed before it, so a rerun does it too."""
    if stated_in(folder) != (finished := Status(state="finished")):
        write_status(folder, finished)
    remove_drafts(*folder.rglob("[!.]*"))


def reason_for(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno:
        return os_message(error)
    if isinstance(error, UserError | Stopped):
        return str(error)
    return f"{type(error).__name__}: {error}" if isinstance(error, Exception) else "It was stopped."


def write_previews(folder: Path) -> None:
    """Small copies of the run's pictures. A report of many runs has no time to make them."""
    for path in [*folder.glob("[!.]*.png"), *folder.glob("[!.]*.jpg"), *folder.glob("labels/[!.]*.jpg")]:
        with PIL.Image.open(path) as picture, whole(folder / PREVIEWS / f"{path.stem}.webp") as draft:
            picture.thumbnail(PREVIEW_SIZE, reducing_gap=1)
            picture.convert("RGB").save(draft, quality=60, method=2)


def export_labels(path: Path, images: Images, task: Task, title: str) -> None:
    """Labels of the support images as a COCO file, with a picture of the same name beside it."""
    write_json(path, coco_file(images, task.classes, ids_for_all(task.classes, task.support.category_ids)))
    if images:
        save_sheet(path.with_suffix(".jpg"), images, task.classes, title)


def prepare_tiles(plan: Plan) -> None:
    """Write the tiles that the stages still to be trained will read."""
    to_do = [stage for stage in plan.stages if not stage.is_done(plan.store)]
    labels_all = any(link.labellings for stage in to_do for link in stage.chain)
    if plan.task.tiling and to_do:
        for image, tiles in track(list(zip(plan.task.labelled_in_rounds, plan.task.tiles, strict=True)), "Tiling"):
            save_tiles(image, [tile for tile in tiles if labels_all or tile.image.objects])


def _put_together(image: Image, tiles: list[tuple[Window, Image]]) -> Image:
    found = [(window, [box for box in tile.boxes if box.source == "pseudo"]) for window, tile in tiles]
    return replace(image, boxes=(*image.boxes, *merge(image, found)))


def export_rounds(plan: Plan, stage: Stage) -> list[dict[str, Any]]:
    """Write the labels of each of the stage's rounds, and measure them."""
    task, summaries = plan.task, []
    for number in range(1, stage.rounds.count + 1 if stage.rounds else 1):
        tiles = iter(load_labels(stage.folder_in(plan.store), number, (*task.support_tiles, *task.pool_tiles)))
        images = tuple(
            _put_together(image, [(tile.window, next(tiles)) for tile in own])
            for image, own in zip(task.labelled_in_rounds, task.tiles, strict=True)
        )
        export_labels(plan.folder / "labels" / f"round_{number}.json", images, task, f"Labels of round {number}")
        found = [box for image in images for box in image.boxes if box.source == "pseudo"]
        counts = Counter(box.label for box in found if not box.ignore)
        summaries.append(
            {
                "round": number,
                "pseudo_boxes": counts.total(),
                "ignored_regions": len(found) - counts.total(),
                **precision_and_recall(images, task.hidden),
                "per_class": {name: counts[label] for label, name in enumerate(task.classes)},
            }
        )
    return summaries
