"""A run's account of its generated images: their boxes or why they were rejected, as a file and as contact sheets."""

from collections import Counter
from itertools import zip_longest
from typing import Any

from gipl.data.export import coco_file, ids_for_all
from gipl.data.pictures import SHEET_IMAGES, save_sheet
from gipl.files import write_json
from gipl.runs.labels import load_reviewed
from gipl.runs.plan import Plan

MOST_SHEETS = 10


def export_generated(plan: Plan) -> dict[str, Any] | None:
    """Returns their entry for the result."""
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
    for number, start in enumerate(starts[:MOST_SHEETS], start=1):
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
        "not_made": Counter(plan.supply.gaps()),
    }
