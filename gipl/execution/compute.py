"""The part of a run that needs torch: its stages, its scores and its result. With several devices, rank 0 does it."""

import time

import torch

from gipl.execution.exports import export_curves, export_generated, export_rounds
from gipl.execution.judging import judged
from gipl.execution.record import write_result
from gipl.execution.scoring import Scorer
from gipl.execution.stages import StageContext, complete
from gipl.inference.model_files import hardware_for
from gipl.method.pseudo_label import PseudoLabel
from gipl.planning.plan import Plan
from gipl.store.curves import Watcher, unwatched
from gipl.store.result import Result
from gipl.store.run_folder import write_previews
from gipl.training.process_group import ProcessGroup, Rank


def compute(plan: Plan, context: StageContext, start: float, processes: ProcessGroup, watch: Watcher) -> Result:
    """`start` is the time at which the run began."""
    folder, hardware = plan.folder, hardware_for(plan.setup.model, plan.setup.compute)
    hardware.with_int8(context.int8(plan.setup)).announce(processes.rank.size)
    if on_cuda := hardware.device == "cuda":
        torch.cuda.reset_peak_memory_stats()  # of any earlier run in this process
    with hardware.in_use():
        if judgement := plan.experiment.judgement:
            plan, context = judged(plan, judgement, context, processes)
        records, rounds = [], []
        for stage in plan.stages:
            records.append(complete(stage, context, processes, watch if stage in plan.chain else unwatched))
            if isinstance(stage, PseudoLabel):
                rounds += export_rounds(folder, plan.task, stage.folder_in(plan.store), stage.rounds)
        export_curves(folder, plan.chain, plan.store)
        generated = export_generated(plan)
        scores = Scorer(plan, context, processes).score_and_export()
    write_previews(folder)
    return write_result(
        plan,
        records,
        **scores,
        rounds=rounds,
        generated=generated,
        gpu=None if hardware.device == "cpu" else hardware.name,
        peak_gpu_memory_mb=max(processes.run(_peak_gpu_memory)) if on_cuda else None,
        seconds=round(time.time() - start, 2),
    )


def _peak_gpu_memory(_: Rank) -> int:
    return round(torch.cuda.max_memory_allocated() / 2**20)
