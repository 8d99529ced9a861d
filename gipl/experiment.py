"""One run, from its plan to its result."""

import time

from gipl.generate.supply import generated_images
from gipl.runs.curves import read_curves, write_curves
from gipl.runs.folder import export_labels, export_rounds, prepare_tiles, running, tidy_up, write_previews
from gipl.runs.generated import export_generated
from gipl.runs.plan import Plan, check_unchanged
from gipl.runs.result import Result, read_result, write_result
from gipl.runs.status import Job, is_finished
from gipl.runs.summary import show_plan
from gipl.runs.tracking import Tracker, is_unsent
from gipl.runs.weights import fetch
from gipl.terminal import quiet_libraries, say


def run(plan: Plan, patience: float, job: Job | None = None) -> Result:
    """The plan has read and cleaned the data, drawn the shots and chosen the stages. This does the rest.

    `patience` is how many seconds it waits for another process that is computing one of its stages.
    """
    with Tracker(plan) as tracker:
        if is_finished(plan.folder):
            show_plan(plan)
            say("Finished already. To run it again, use another output_dir.")
            result = read_result(plan.folder)
            if is_unsent(plan):
                tracker.curve(read_curves(plan.folder))
        else:
            with running(plan.folder, job):
                result = _compute(plan, patience, tracker)
        tidy_up(plan.folder)
        tracker.finish(result)
    return result


def _compute(plan: Plan, patience: float, tracker: Tracker) -> Result:
    start, support, train = time.monotonic(), plan.task.support.images, plan.config.train
    show_plan(plan)
    check_unchanged(plan)
    base = fetch(plan.config.detector.weights, plan.config.detector.vocabulary)
    export_labels(plan.folder / "support.json", support, plan.task, "The given boxes")
    prepare_tiles(plan)
    generated = generated_images(plan)

    say("Loading the detector.", "dim")
    quiet_libraries()
    from gipl import scoring, stages  # torch takes seconds to import, and nothing above needs it
    from gipl.training.team import Team

    images = (plan.task.support_tiles, plan.task.pool_tiles, plan.task.selection, generated)
    place = stages.Workplace(base, *images, plan.store, plan.cache, train.save_every, train.checkpointing, patience)
    with Team(train.devices, plan.compute) as team:
        # Fine-tune or warm-up, generated images, pseudo-label rounds, LoRA: whichever of them the plan has.
        records, rounds = [], []
        for stage in plan.stages:
            records.append(stages.complete(stage, place, team, tracker.curve if stage in plan.chain else stages.ignore))
            rounds += export_rounds(plan, stage)
        write_curves(plan)
        made = export_generated(plan)

        baselines = scoring.score_baselines(plan, place, team)
        scores = scoring.score_and_export(plan, base, team)
    write_previews(plan.folder)
    seconds = round(time.monotonic() - start, 2)
    return write_result(plan, records, **scores, baselines=baselines, rounds=rounds, generated=made, seconds=seconds)
