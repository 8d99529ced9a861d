"""Running all the runs of a command. Every one is checked before the first starts."""

import shutil
from collections.abc import Sequence
from functools import partial
from typing import Literal

from gipl.config.compose import Sweep
from gipl.config.launcher import Slurm
from gipl.data.dataset import check_presets
from gipl.data.task import Tasks
from gipl.errors import UserError, listing
from gipl.execution.check_plugins import check_plugins
from gipl.execution.generation import check_cost, prepare_generators
from gipl.hub.card import MODEL
from gipl.hub.refine_weights import fetch_refine_weights
from gipl.hub.weights import fetch
from gipl.planning.identity import identity_of
from gipl.planning.plan import Plan, bare_plan, plan_run
from gipl.planning.unused_settings import refuse_unused
from gipl.store.result import read_result
from gipl.store.status import is_finished, is_verified, statuses
from gipl.store.study import Request, write_sweep
from gipl.sweep.local import run_here
from gipl.sweep.parallel import gpus_of_each_job, run_in_parallel
from gipl.sweep.slurm import check_slurm, submit_and_watch
from gipl.terminal import counted, say, waiting
from gipl.tracking.overview import describe
from gipl.tracking.summary import show_dry_run, show_result, show_sweep
from gipl.tracking.wandb import check_key, is_unsent


def launch(sweep: Sweep, command: str, tasks: Tasks | None = None) -> list[Plan] | None:
    """The plan of each of the sweep's runs, once all have finished. None after a dry run, or while jobs are queued."""
    tasks, configs = tasks or Tasks(), [config for _, config in sweep.runs]
    check_presets(configs)
    with waiting("Planning"):
        plans = [plan_run(config, tasks) for config in configs]
        refuse_unused(sweep.typed, configs, partial(bare_plan, tasks=tasks))
        # Of the plans that share a folder, the first counts, or the first that has a W&B run to make.
        distinct = {plan.folder: plan for plan in reversed([*filter(is_unsent, plans), *plans])}
        runs = [plan for plan in plans if distinct[plan.folder] is plan]
        to_do = [plan for plan in runs if not is_verified(plan.folder)]

    dry_run = any(config.dry_run for config in configs)
    _check(runs, to_do, sweep.slurm, dry_run)
    if dry_run:
        show_dry_run(runs, to_do, len(plans))
        return None
    if to_do:
        check_plugins(configs, sweep.typed)
    _prepare(to_do)
    record_sweep(plans, command)

    if not sweep.slurm:
        _run_locally(runs, to_do, sweep.jobs)
    elif not _run_on_slurm(runs, to_do, sweep.slurm, alone=len(plans) == 1):
        return None
    found = statuses(distinct)
    if len(plans) > 1:
        show_sweep([(overrides, plan) for (overrides, _), plan in zip(sweep.runs, plans, strict=True)])
    if failed := [describe(plan.folder, found[plan.folder]) for plan in runs if not is_finished(plan.folder)]:
        raise UserError(
            f"{len(failed)} of {counted(len(runs), 'run')} did not finish. The same command tries again."
            + listing(failed, limit=len(failed))
        )
    return plans


def _check(runs: Sequence[Plan], to_do: Sequence[Plan], slurm: Slurm | None, dry_run: bool) -> None:
    for plan in runs:
        if is_finished(plan.folder):
            read_result(plan.folder)  # a damaged one is better found now than in the middle of the sweep
    for logger in dict.fromkeys(plan.wandb for plan in runs if plan.wandb and is_unsent(plan)):
        check_key(logger)
    if slurm:
        check_slurm(to_do, slurm, dry_run)
    check_cost(to_do)


def _prepare(to_do: Sequence[Plan]) -> None:
    """Download and buy what the runs need, since compute nodes often have no network."""
    bases = {weights: fetch(*weights) for weights in dict.fromkeys(plan.weights for plan in to_do)}
    for plan in to_do:
        if plan.earlier:
            plan.earlier.check_base(bases[plan.weights])
    for names in dict.fromkeys(plan.refine_weights for plan in to_do):
        fetch_refine_weights(names)
    prepare_generators(to_do)
    for plan in (plan for plan in to_do if is_finished(plan.folder)):
        say(f"The model in {plan.folder} is damaged, and is made again.", "yellow")
        shutil.rmtree(plan.folder / MODEL)


def record_sweep(plans: Sequence[Plan], command: str) -> None:
    for output in dict.fromkeys(plan.folder.parent for plan in plans):
        own = [plan for plan in plans if plan.folder.parent == output]
        requests = [Request(folder=p.folder.name, config=p.config.settings(), identity=identity_of(p)) for p in own]
        write_sweep(output, requests, command)


def _run_locally(runs: Sequence[Plan], to_do: Sequence[Plan], jobs: int | Literal["auto"]) -> None:
    is_parallel = jobs != 1 and len(to_do) > 1
    gpus = gpus_of_each_job(jobs, max(plan.gpus for plan in to_do))[: len(to_do)] if is_parallel else []
    if len(gpus) > 1:
        run_in_parallel(to_do, gpus)
        runs = [plan for plan in runs if is_finished(plan.folder) and is_unsent(plan)]
    run_here(runs)


def _run_on_slurm(runs: Sequence[Plan], to_do: Sequence[Plan], slurm: Slurm, alone: bool) -> bool:
    """Whether the jobs have ended."""
    if not submit_and_watch(runs, to_do, slurm):
        return False
    finished = [plan for plan in runs if is_finished(plan.folder)]
    if unsent := [plan for plan in finished if is_unsent(plan)]:  # compute nodes often cannot reach W&B
        run_here(unsent)
    elif alone and finished:
        show_result(finished[0], read_result(finished[0].folder))
    return True
