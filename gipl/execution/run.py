"""One run, from its plan to its result."""

import time
from functools import partial

from gipl.errors import UserError, listing
from gipl.execution.exports import export_labels
from gipl.execution.generation import generated_images
from gipl.execution.tiles import prepare_tiles
from gipl.files import file_digest
from gipl.garbage import paused_gc
from gipl.hub.card import MODEL
from gipl.hub.weights import fetch, weights_key
from gipl.logs import quiet_libraries
from gipl.method.stage import StageImages
from gipl.planning.plan import Plan
from gipl.store.curves import read_curves
from gipl.store.result import Result, read_result
from gipl.store.run_folder import LOG, clean_up, running
from gipl.store.status import Job, is_finished
from gipl.terminal import say, waiting
from gipl.tracking.summary import show_plan
from gipl.tracking.wandb import Tracker, is_unsent


def run(plan: Plan, lock_timeout: float, job: Job | None = None) -> Result:
    """`lock_timeout` is how many seconds to wait for another process that is computing one of the run's stages."""
    with Tracker(plan) as tracker:
        if is_finished(plan.folder):
            show_plan(plan)
            say("Finished already. To run it again, use another output_dir.")
            result = read_result(plan.folder)
            if is_unsent(plan):
                tracker.curve(read_curves(plan.folder))
        else:
            with running(plan.folder, job):
                result = _compute(plan, lock_timeout, tracker)
        clean_up(plan.folder)
        tracker.finish(result)
    return result


def _compute(plan: Plan, lock_timeout: float, tracker: Tracker) -> Result:
    start, task, folder = time.time(), plan.task, plan.folder
    show_plan(plan)
    _check_unchanged(plan)
    base, refine_weights = fetch(*plan.weights), tuple(map(fetch, plan.refine_weights))
    export_labels(folder / "support.json", task.support.images, task, "The given boxes")
    prepare_tiles(task, plan.stored, plan.store)
    images = StageImages(task.support_tiles, task.pool_tiles, task.selection, generated_images(plan))

    say("Loading the detector.", "dim")
    quiet_libraries()
    with waiting("Importing torch"), paused_gc():  # it takes seconds, and nothing above needs it
        from gipl.execution.compute import compute
        from gipl.execution.stages import StageContext
        from gipl.training.launcher import launch

    earlier = plan.earlier.folder / MODEL if plan.earlier else None
    context = StageContext(
        base, images, plan.store, plan.resources, folder / "logs", lock_timeout, refine_weights, earlier
    )
    work = partial(compute, plan, context, start)
    return launch(plan.resources.devices, plan.setup.compute, folder / LOG, tracker.curve, work)


def _check_unchanged(plan: Plan) -> None:
    """A run may start hours after its plan was made, and must not file new images under the key of the old."""
    changed: list[object] = [path for path, known in plan.task.digests.items() if file_digest(path) != known]
    if weights_key(plan.weights[0]) != plan.setup.weights:
        changed.append(plan.weights[0])
    if plan.earlier and plan.earlier.key != plan.setup.start:
        changed.append(plan.earlier.folder)
    if plan.refinement:
        known = zip(plan.refine_weights, plan.refinement.weights, strict=True)
        changed += [name for name, key in known if weights_key(name) != key]
    if plan.generative and plan.generative.generation.images != plan.generated.key:
        changed.append("the generated images")
    if changed:
        raise UserError(f"These have changed since the command began. Run it again:{listing(changed, 5)}")
