"""A run's folder: its status and log while it runs, and the previews of its pictures."""

import errno
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import PIL.Image

from gipl.errors import UserError, os_message
from gipl.files import atomic_write, remove_drafts
from gipl.logs import logging_to
from gipl.stopping import Stopped
from gipl.store.status import Job, Status, read_status, this_process, write_status
from gipl.terminal import log, progress_log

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


def clean_up(folder: Path) -> None:
    """The last thing done to a finished run. A process may have been killed before it, so a rerun does it too."""
    if read_status(folder) != (finished := Status(state="finished")):
        write_status(folder, finished)
    remove_drafts(*folder.rglob("[!.]*"))


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def reason_for(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno:
        return os_message(error)
    if isinstance(error, UserError | Stopped):
        return str(error)
    return f"{type(error).__name__}: {error}" if isinstance(error, Exception) else "It was stopped."


def write_previews(folder: Path) -> None:
    """Small copies of the run's pictures. A report of many runs has no time to make them."""
    for path in [*folder.glob("[!.]*.png"), *folder.glob("[!.]*.jpg"), *folder.glob("labels/[!.]*.jpg")]:
        with PIL.Image.open(path) as picture, atomic_write(folder / PREVIEWS / f"{path.stem}.webp") as draft:
            picture.thumbnail(PREVIEW_SIZE, reducing_gap=1)
            picture.convert("RGB").save(draft, quality=60, method=2)
