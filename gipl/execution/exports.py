"""Writing what the stages have made into the run's folder: labels, generated images and loss curves."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from gipl.data.export import coco_file, ids_for_all
from gipl.data.hidden import precision_and_recall
from gipl.data.pictures import SHEET_IMAGES, save_sheet
from gipl.data.records import Image, Images
from gipl.data.task import Task
from gipl.data.tiles import Window, merge
from gipl.files import read_json, write_json
from gipl.method.stage import Stage
from gipl.planning.plan import Plan
from gipl.store.curves import CURVE, write_curves
from gipl.store.labels import load_labels, load_reviewed

MAX_SHEETS = 10


def export_labels(path: Path, images: Images, task: Task, title: str) -> None:
    """Labels of the support images as a COCO file, with a picture of the same name beside it."""
    write_json(path, coco_file(images, task.classes, ids_for_all(task.classes, task.support.category_ids)))
    if images:
        save_sheet(path.with_suffix(".jpg"), images, task.classes, title)


def _untiled(image: Image, tiles: list[tuple[Window, Image]]) -> Image:
    found = [(window, [box for box in tile.boxes if box.source == "pseudo"]) for window, tile in tiles]
    return replace(image, boxes=(*image.boxes, *merge(image, found)))


def export_rounds(folder: Path, task: Task, stage: Path, rounds: int) -> list[dict[str, Any]]:
    """Write the labels of each of the stage's rounds, and measure them."""
    summaries = []
    for number in range(1, rounds + 1):
        tiles = iter(load_labels(stage, number, (*task.support_tiles, *task.pool_tiles)))
        images = tuple(
            _untiled(image, [(tile.window, next(tiles)) for tile in own])
            for image, own in zip(task.labelled_in_rounds, task.tiles, strict=True)
        )
        export_labels(folder / "labels" / f"round_{number}.json", images, task, f"Labels of round {number}")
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


def export_generated(plan: Plan) -> dict[str, Any] | None:
    """Write their boxes, or why they were rejected, as a file and as pictures. Return their entry for the result."""
    if (stage := plan.generative) is None:
        return None
    task, reviewed = plan.task, load_reviewed(stage.folder_in(plan.store))
    kept, rejected = ([one for one in reviewed if bool(one.rejected) == is_out] for is_out in (False, True))
    file = coco_file(
        tuple(one.image for one in kept), task.classes, ids_for_all(task.classes, task.support.category_ids)
    )
    reasons = [{"file_name": one.image.name, "reason": one.rejected} for one in rejected]
    write_json(plan.folder / "generated.json", {**file, "rejected": reasons})

    mixed = [one for pair in zip_longest(kept, rejected) for one in pair if one]  # the first sheet shows both kinds
    starts = range(0, len(mixed), SHEET_IMAGES)
    for number, start in enumerate(starts[:MAX_SHEETS], start=1):
        shown = mixed[start : start + SHEET_IMAGES]
        save_sheet(
            plan.folder / f"generated{f'-{number}' if start else ''}.jpg",
            tuple(one.image for one in shown),
            task.classes,
            f"Generated images, sheet {number} of {len(starts)}: {len(kept)} kept and {len(rejected)} rejected in all",
            captions=[f"{one.image.name}{f': rejected, {one.rejected}' if one.rejected else ''}" for one in shown],
        )
    return {
        "generator": plan.config.generator.name,
        "kept": len(kept),
        "boxes": sum(len(one.image.objects) for one in kept),
        "rejected": Counter(one.rejected for one in rejected),
        "not_made": Counter(plan.generated.gaps()),
    }


def export_curves(folder: Path, chain: Sequence[Stage], store: Path) -> None:
    rows: list[dict[str, Any]] = []
    for stage in chain:
        for index, point in enumerate(read_json(stage.folder_in(store) / CURVE)):
            round_ = index // stage.recipe.steps + 1 if stage.epoch_name else ""
            rows.append({"step": len(rows) + 1, "stage": stage.name, "round": round_, **point})
    if rows:
        write_curves(folder, rows)
