"""Writing the tiles that training reads."""

from collections.abc import Sequence
from pathlib import Path

from gipl.data.task import Task
from gipl.data.tiles import save_tiles
from gipl.method.stage import Stage
from gipl.terminal import track


def prepare_tiles(task: Task, stages: Sequence[Stage], store: Path) -> None:
    """Only a stage that labels its images, or follows one that does, reads the tiles that hold no given box."""
    to_do = [stage for stage in stages if not stage.is_done(store)]
    labels_all = any(link.epoch_name for stage in to_do for link in stage.chain)
    if task.tiling and to_do:
        for image, tiles in track(list(zip(task.labelled_in_rounds, task.tiles, strict=True)), "Tiling"):
            save_tiles(image, [tile for tile in tiles if labels_all or tile.image.objects])
