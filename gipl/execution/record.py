"""Putting a finished run's `result.json` together."""

import platform
import sys
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import psutil

from gipl.files import write_json
from gipl.hub.card import RESULT
from gipl.method.fine_tune import FineTune
from gipl.pages.run_page import write_run_page
from gipl.planning.identity import identity_of
from gipl.planning.plan import Plan
from gipl.store.result import FORMAT_VERSION, Result, read_result

PACKAGES = ("gipl", "torch", "torchvision", "pytorch-lightning", "transformers", "peft", "pycocotools")


def write_result(plan: Plan, stages: list[dict[str, Any]], **measured: Any) -> Result:
    """`stages` are the records of `plan.stages`, of which the last made the run's own model."""
    task, last = plan.task, stages[-1] if stages else {}
    result = {
        "format_version": FORMAT_VERSION,
        "config": plan.config.settings(),
        "identity": identity_of(plan).model_dump(),
        **measured,
        "trainable_weights": last.get("trainable_weights", 0),
        "adapter_weights": last.get("adapter_weights", 0),
        "total_steps": sum(stage.steps for stage in plan.chain),
        "stages": stages,
        "data": {
            "classes": task.classes,
            "support_images": len(task.support.images),
            "support_boxes": sum(len(image.objects) for image in task.support.images),
            "pseudo_labelled": ("support and pool" if task.pool else "support") if plan.config.has_rounds else None,
            "pool_images": len(task.pool),
            "selection_images": len(task.selection) if any(isinstance(s, FineTune) for s in plan.chain[:1]) else 0,
            "scored_split": task.scored_name,
            "scored_images": len(task.scored.images),
            "train_images": plan.roles,
            "near_duplicates": task.near_duplicates,
            "notes": plan.notes,
        },
        "peak_memory_mb": round(_peak_memory() / 2**20),
        "versions": {"python": platform.python_version(), **{name: _version(name) for name in PACKAGES}},
    }
    write_run_page(plan.folder, result)
    write_json(plan.folder / RESULT, result, indent=2)
    return read_result(plan.folder)


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:  # gipl itself, when it runs from a checkout
        return None


def _peak_memory() -> int:
    """Bytes, over the life of this process."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
