"""Writing the tiles that training reads."""

from collections.abc import Sequence
from pathlib import Path

from gipl.data.task import Task
from gipl.data.tiles import save_tiles
from gipl.method.stage import Stage, Stored
from gipl.terminal import track


def prepare_tiles(task: Task, stages: Sequence[Stored], store: Path) -> None:
    """Tiles that may hide an object are read only by the second stage, and by a stage that labels or follows one."""
    to_do = [stage for stage in stages if not stage.is_done(store)]
    labels_all = any(not isinstance(stage, Stage) or any(link.epoch_name for link in stage.chain) for stage in to_do)
    if task.tiling and (to_do or task.wants_estimate):
        for image, tiles in track(list(zip(task.labelled_in_rounds, task.tiles, strict=True)), "Tiling"):
            save_tiles(
                image, [tile for tile in tiles if labels_all or tile.image.objects or tile.image.complete is not False]
            )
