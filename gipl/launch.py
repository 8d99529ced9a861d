"""`gipl train`: Hydra composes the runs of a command, and all are checked before the first one starts."""

import os
import shutil
import sys
from collections.abc import Sequence
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from gipl.advice import plan_with_advice
from gipl.config.effect import check_effect
from gipl.config.home import HOME
from gipl.config.launcher import read_launcher
from gipl.config.overrides import explain, readable, typed_settings
from gipl.config.validate import validate
from gipl.data.task import Tasks
from gipl.errors import UserError, listing
from gipl.generate.supply import before_the_queue, state_the_bill
from gipl.runs.card import MODEL
from gipl.runs.overview import describe
from gipl.runs.result import read_result
from gipl.runs.status import is_finished, is_verified, statuses
from gipl.runs.study import record_sweep
from gipl.runs.summary import show_dry_run, show_next, show_result, show_sweep
from gipl.runs.tracking import check_key, is_unsent
from gipl.runs.weights import fetch
from gipl.sweep.local import run_here
from gipl.sweep.slurm import check_slurm, submit, watch
from gipl.terminal import command, counted, say


def train(arguments: Sequence[str]) -> None:
    arguments = [readable(word) if _is_override(word) else word for word in arguments]
    typed_settings([word for word in arguments if _is_override(word)])  # Hydra's own advice would be to add a +

    single: list[tuple[list[str], DictConfig, DictConfig]] = []  # with -m, the sweeper calls `run_all` instead

    @hydra.main(config_path=str(HOME / "conf"), config_name="config", version_base="1.3")
    def compose(composed: DictConfig) -> None:
        own = HydraConfig.get()
        single.append((list(own.overrides.task), composed, own.launcher))

    # Hydra reads its arguments from the process, and hands its errors on only when this variable is set.
    argv = ["gipl train", *sorted(arguments, key=_is_override)]  # its parser cannot take a flag between overrides
    with patch.object(sys, "argv", argv), patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
        try:
            compose()
            for (
                overrides,
                composed,
                launcher,
            ) in single:  # outside Hydra's job, which would add its own words to an error
                run_all([(overrides, composed)], overrides, launcher)
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(explain(error)) from error


def _is_override(word: str) -> bool:
    return "=" in word and not word.startswith("-")


def run_all(jobs: Sequence[tuple[Sequence[str], DictConfig]], typed: Sequence[str], launcher: DictConfig) -> None:
    """Run each job, a list of overrides with the config that it composes. `typed` are those of the command line."""
    slurm = read_launcher(launcher)
    configs = [validate(composed) for _, composed in jobs]
    check_effect(typed_settings(typed), configs)
    tasks = Tasks()
    plans = [plan_with_advice(config, tasks.load(config)) for config in configs]
    # Of the plans that share a folder, the first counts, or the first that has a W&B run to make.
    distinct = {plan.folder: plan for plan in reversed([*filter(is_unsent, plans), *plans])}
    runs = [plan for plan in plans if distinct[plan.folder] is plan]

    waiting = [plan for plan in runs if not is_verified(plan.folder)]
    for plan in runs:
        if is_finished(plan.folder):
            read_result(plan.folder)  # a damaged one is better found now than in the middle of the sweep
    for logger in dict.fromkeys(plan.config.logger for plan in runs if is_unsent(plan)):
        check_key(logger)
    if slurm:
        check_slurm(waiting, slurm, any(config.dry_run for config in configs))
    state_the_bill(waiting)
    if any(config.dry_run for config in configs):
        show_dry_run(runs, waiting, len(jobs))
        return
    for detector in {plan.config.detector.weights: plan.config.detector for plan in waiting}.values():
        fetch(detector.weights, detector.vocabulary)
    before_the_queue(waiting)
    for plan in (plan for plan in waiting if is_finished(plan.folder)):
        say(f"The model in {plan.folder} is damaged, and is made again.", "yellow")
        shutil.rmtree(plan.folder / MODEL)

    record_sweep(plans, command("gipl", "train", *sys.argv[1:]))
    if slurm:
        if waiting:
            submit(waiting, slurm)
        if not watch(runs, slurm.wait):
            return
        finished = [plan for plan in runs if is_finished(plan.folder)]
        if unsent := [plan for plan in finished if is_unsent(plan)]:  # compute nodes often cannot reach W&B
            run_here(unsent)
        elif len(jobs) == 1 and finished:
            show_result(plans[0], read_result(plans[0].folder))
    else:
        run_here(runs)

    found = statuses(distinct)
    if len(jobs) > 1:
        show_sweep([(overrides, plan) for (overrides, _), plan in zip(jobs, plans, strict=True)])
    if failed := [describe(plan.folder, found[plan.folder]) for plan in runs if not is_finished(plan.folder)]:
        raise UserError(
            f"{len(failed)} of {counted(len(runs), 'run')} did not finish. The same command tries again."
            + listing(failed, most=len(failed))
        )
    if len(jobs) == 1:
        show_next(plans[0])
