"""One run, from its plan to its result."""

import time

from gipl.runs.curves import write_curves
from gipl.runs.folder import export_labels, export_rounds, is_finished, running
from gipl.runs.plan import Plan
from gipl.runs.result import Result, read_result, write_result
from gipl.runs.summary import show_plan
from gipl.runs.weights import fetch
from gipl.terminal import quiet_libraries, say


def run(plan: Plan) -> Result:
    """The plan has read and cleaned the data, drawn the shots and chosen the stages. This does the rest."""
    if is_finished(plan.folder):
        show_plan(plan)
        say("Finished already. To run it again, use another output_dir.")
        return read_result(plan.folder)

    with running(plan.folder):
        start, support = time.monotonic(), plan.task.support.images
        show_plan(plan)
        base = fetch(plan.config.detector.weights)
        export_labels(plan.folder / "support.json", support, plan.task, "The given boxes")

        say("Loading the detector.", "dim")
        quiet_libraries()
        from gipl import scoring, stages  # torch takes seconds to import, and nothing above needs it

        # Fine-tune or warm-up, then pseudo-label rounds, then LoRA: whichever of them the plan has.
        records, rounds = [], []
        for stage in plan.stages:
            records.append(stages.complete(stage, base, support, plan.store))
            rounds += export_rounds(plan, stage)
        write_curves(plan)

        baselines = scoring.score_baselines(plan, base)
        scores = scoring.score_and_export(plan, base)
        seconds = round(time.monotonic() - start, 2)
        return write_result(plan, records, **scores, baselines=baselines, rounds=rounds, seconds=seconds)
