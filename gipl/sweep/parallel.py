"""`hydra/launcher=local`: several runs at once, each in a process with its own GPU or share of the cores."""

import gc
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
from typing import Literal

from gipl.execution.run import run
from gipl.gpus import visible_gpus
from gipl.planning.plan import Plan
from gipl.stopping import stopped_by
from gipl.store.locks import lock_for
from gipl.store.result import Result
from gipl.store.run_folder import is_disk_full, reason_for
from gipl.store.status import Status, is_finished, write_status
from gipl.sweep.local import queued_here
from gipl.sweep.waves import shortest_first, to_compute
from gipl.terminal import console, counted, say
from gipl.tracking.overview import Countdown


class Slot:
    """A process that does one run after another, so that it imports torch once."""

    def __init__(self, gpus: Sequence[str], jobs: int) -> None:
        self.gpus, spawn = gpus, multiprocessing.get_context("spawn")
        self.pool = ProcessPoolExecutor(1, spawn, _start_process, (gpus, jobs))
        self.pid = self.pool.submit(os.getpid)

    def terminate(self) -> None:
        with suppress(ProcessLookupError, BrokenProcessPool):
            os.kill(self.pid.result(), signal.SIGTERM)


def gpus_of_each_job(jobs: int | Literal["auto"], gpus_per_run: int) -> list[list[str]]:
    """With more jobs than GPUs, the jobs share them in turn."""
    gpus = visible_gpus() if gpus_per_run else []
    full_groups = len(gpus) // gpus_per_run if gpus else 0
    groups = [gpus[at * gpus_per_run : (at + 1) * gpus_per_run] for at in range(full_groups)] or [[]]
    count = len(groups) if jobs == "auto" else jobs
    return [groups[job % len(groups)] for job in range(count)]


def run_in_parallel(runs: Sequence[Plan], gpus: Sequence[Sequence[str]]) -> None:
    """One job for each entry of `gpus`. A run starts once no other is training a stage that it needs."""
    pending, countdown = shortest_first(runs), Countdown(len(runs), len(gpus))
    needs = {plan.folder: {stage.folder_in(plan.store) for stage in to_compute(plan)} for plan in runs}
    used = len({gpu for own in gpus for gpu in own})
    say(f"Doing {len(gpus)} runs at a time, on {counted(used, 'GPU') if used else 'shares of the cores'}.")
    idle, running = [Slot(own, len(gpus)) for own in gpus], dict[Future[Result], tuple[Plan, Slot]]()

    def in_training() -> set[Path]:
        return {stage for plan, _ in running.values() for stage in needs[plan.folder] if not stage.is_dir()}

    with queued_here(runs):
        try:
            while pending or running:
                while idle:
                    busy = in_training()
                    if (ready := next((n for n, p in enumerate(pending) if not needs[p.folder] & busy), None)) is None:
                        break
                    plan, slot = pending.pop(ready), idle.pop(0)
                    running[slot.pool.submit(_run, plan)] = plan, slot
                    say(f"{countdown.start()}: {plan.folder.name}")
                for future in wait(running, 0.5, FIRST_COMPLETED).done:
                    plan, slot = running.pop(future)
                    has_died = isinstance(future.exception(), BrokenProcessPool)
                    idle.append(Slot(slot.gpus, len(gpus)) if has_died else slot)
                    countdown.end()
                    _report(plan, future)
        finally:
            _stop(idle, [slot for _, slot in running.values()])


def _report(plan: Plan, future: Future[Result]) -> None:
    if not (error := future.exception()):
        result = future.result()
        score = f", with an AP50 of {result['metrics']['AP50']:.1f}" if result["metrics"] else ""
        say(
            f"Finished on {result.get('gpu') or 'the CPU'} in {result['precision']}{score}: {plan.folder.name}", "green"
        )
        return
    if is_disk_full(error):
        raise error
    reason = reason_for(error)
    if isinstance(error, BrokenProcessPool) and not is_finished(plan.folder):
        reason = "Its process died. If memory ran out, lower hydra.launcher.jobs."
        write_status(plan.folder, Status(state="failed", error=reason))
    say(f"Failed: {plan.folder.name}: {reason}", "red")


def _stop(idle: Sequence[Slot], at_work: Sequence[Slot]) -> None:
    """A run that is under way finishes its step and saves, unless Ctrl-C comes again."""
    try:
        for slot in at_work:
            slot.terminate()
        for slot in (*idle, *at_work):
            slot.pool.shutdown()
    except KeyboardInterrupt:
        for child in multiprocessing.active_children():
            child.kill()
        raise


def _start_process(gpus: Sequence[str], jobs: int) -> None:
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # so that Ctrl-C reaches only the parent, which passes it on
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    console.quiet = True
    threading.Thread(target=_stop_with_the_parent, daemon=True).start()
    import torch

    from gipl.nn.hardware import allowed_cpus

    cores = min(torch.get_num_threads(), allowed_cpus() or math.inf)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(threads := max(1, int(cores // jobs)))
        os.environ["OMP_NUM_THREADS"] = str(threads)  # for the ranks of a run with several devices


def _stop_with_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    while True:  # the first signal stops any run, and a later one ends the process
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(1)


def _run(plan: Plan) -> Result:
    try:
        with stopped_by(signal.SIGTERM), lock_for(plan.folder, math.inf):
            return run(plan, math.inf)
    finally:
        gc.collect()  # a failed run's model
