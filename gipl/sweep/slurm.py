"""Submitting the runs of a command as job arrays, and watching them."""

import itertools
import re
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence

from gipl.config.launcher import Slurm
from gipl.config.paths import HOME, PACKAGE
from gipl.errors import UserError
from gipl.planning.plan import Plan
from gipl.store.locks import lock_for
from gipl.store.status import STATUS, Status, our_job, reported_status, statuses, write_status
from gipl.sweep.site import jobs_in_queue, max_array_size, outside_any_allocation
from gipl.sweep.waves import to_compute, waves
from gipl.terminal import command, counted, say
from gipl.tracking.overview import JOBS, tally

MAX_POLL_SECONDS = 30  # seconds between two questions to SLURM
REMEDIES = {  # for what sbatch says
    "MaxSubmit|submit limit": "Set hydra.launcher.max_queued to the site's cap",
    "array specification": "Lower hydra.launcher.max_array_size",
    "[Mm]emory|--mem": "Set hydra.launcher.mem_gb, mem_per_cpu or mem_per_gpu as the site wants, or mem_gb=null",
}


def check_slurm(runs: Sequence[Plan], slurm: Slurm, dry_run: bool) -> None:
    for plan in runs:
        slurm.gpus(plan.gpus)
        if "mem_per_gpu" in slurm.memory and not slurm.has_gpu(plan.gpus):
            raise UserError("hydra.launcher.mem_per_gpu is set, but a run asks for no GPU. Use mem_per_cpu or mem_gb.")
        output = str(plan.folder.parent.resolve())
        if any(character in "%\\'\"" or not character.isprintable() for character in output):
            raise UserError(
                f"SLURM cannot write its logs to {output!r}: it gives a meaning to %, quotes, backslashes and line "
                "breaks. Choose an output_dir without them."
            )
    if runs and not dry_run and not (shutil.which("sbatch") and shutil.which("srun")):
        raise UserError("This machine has no sbatch. Run the command on a login node, or drop hydra/launcher=slurm.")


def _submit(runs: Sequence[Plan], command_runs: Sequence[Plan], slurm: Slurm) -> list[Plan]:
    """Queue all that `max_queued` allows now, so that it does not depend on this process, and return the other runs."""
    left, ours = list[Plan](), {plan.folder for plan in command_runs}
    for output in dict.fromkeys(plan.folder.parent for plan in runs):
        with lock_for(output / JOBS, 60), outside_any_allocation():
            found = statuses(path.parent for path in output.glob(f"*/{STATUS}"))
            taken = {folder for folder, status in found.items() if status.active or status.state == "finished"}
            new = [plan for plan in runs if plan.folder.parent == output and plan.folder not in taken]
            jobs = {folder: status.job for folder, status in found.items() if status.active and status.job}
            room = _room(len(new), slurm, is_busy=not ours.isdisjoint(jobs))
            if 0 < room < len(new):  # the runs that others wait for go first
                new = list(itertools.chain(*waves(new)))
            left += new[room:]
            needed = {stage.key for plan in new[:room] for stage in to_compute(plan)}
            ahead = (job for folder, job in jobs.items() if folder in ours or needed.intersection(job.stages))
            after = sorted({job.id.partition("_")[0] for job in ahead})
            for arrays in _arrays(waves(new[:room]), slurm.max_array_size or max_array_size(), slurm.array_parallelism):
                after = [_submit_array(array, slurm, after) for array in arrays]
    return left


def _room(wanted: int, slurm: Slurm, is_busy: bool) -> int:
    """How many runs to submit now. While the command has jobs, waiting for half of the cap keeps the arrays large."""
    if not slurm.max_queued:
        return wanted
    free = 0 if (queued := jobs_in_queue()) is None else slurm.max_queued - queued
    return min(wanted, free) if free >= min(wanted, max(1, slurm.max_queued // 2 if is_busy else 1)) else 0


def _arrays(in_waves: Sequence[Sequence[Plan]], size: int, parallelism: int) -> Iterator[list[list[Plan]]]:
    """Groups of arrays. Each waits for the one before, so the limit on parallel jobs holds for the whole sweep."""
    at_once = max(1, parallelism // size)
    for wave in in_waves:
        for _, group in itertools.groupby(sorted(wave, key=_needs), _needs):
            alike = list(group)
            arrays = [alike[start : start + size] for start in range(0, len(alike), size)]
            yield from (arrays[start : start + at_once] for start in range(0, len(arrays), at_once))


def _needs(plan: Plan) -> tuple[int, int]:
    return plan.resources.devices, plan.gpus


def _submit_array(runs: Sequence[Plan], slurm: Slurm, after: Sequence[str]) -> str:
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    from gipl.sweep.job import RunJob

    cpus = slurm.cpus_per_task or 2 * runs[0].resources.devices
    from_checkout = f"export PYTHONPATH={shlex.quote(str(HOME))}${{PYTHONPATH:+:$PYTHONPATH}}"
    flags = {"requeue": True, **slurm.additional_parameters}
    executor = SlurmExecutor(runs[0].folder.parent / JOBS, max_num_timeout=slurm.max_num_timeout)
    executor.update_parameters(
        **slurm.model_dump(include={"partition", "account", "qos", "constraint", "exclude", "gres"}),
        job_name="gipl",
        time=slurm.timeout_min,
        **slurm.memory,
        ntasks_per_node=1,  # it starts the processes for its other GPUs itself
        cpus_per_task=cpus,
        gpus_per_node=slurm.gpus(runs[0].gpus) or None,
        array_parallelism=slurm.array_parallelism,
        signal_delay_s=min(slurm.signal_delay_s, slurm.timeout_min * 15),
        dependency=f"afterany:{':'.join(after)}" if after else None,  # a run whose stage failed tries it itself
        stderr_to_stdout=True,
        wckey=None,
        # Some versions of srun do not inherit this from the job.
        srun_args=[f"--cpus-per-task={cpus}"],
        setup=[*([] if HOME == PACKAGE else [from_checkout]), *slurm.setup],
        additional_parameters={flag: value for flag, value in flags.items() if value is not False},
    )
    before, tasks = (
        [reported_status(plan.folder) for plan in runs],
        [RunJob(plan, slurm.has_gpu(plan.gpus)) for plan in runs],
    )
    try:
        jobs = executor.submit_array(tasks)
    except FailedJobError as error:
        said = " ".join(str(error).split())
        remedy = next(
            (remedy for words, remedy in REMEDIES.items() if re.search(words, said)),
            "Check the hydra.launcher settings",
        )
        raise UserError(
            f"SLURM refused the jobs ({said}). {remedy}, and run the command again. "
            "Jobs that it accepted stay queued, and are not submitted twice."
        ) from error
    for task, job, status in zip(tasks, jobs, before, strict=True):
        if reported_status(task.folder) == status:  # or the job has started already
            write_status(task.folder, Status(state="queued", job=our_job(job.job_id, task.stages)))
    number = jobs[0].job_id.partition("_")[0]
    say(f"Submitted {counted(len(jobs), 'run')} as job {number}" + (f", after {', '.join(after)}." if after else "."))
    return number


def submit_and_watch(runs: Sequence[Plan], waiting: Sequence[Plan], slurm: Slurm) -> bool:
    """Report on the runs until none is left to submit, queued or running, and tell whether it came to that."""
    start, shown, left = time.monotonic(), "", _submit(waiting, runs, slurm)
    found = statuses(plan.folder for plan in runs)
    if numbers := sorted({s.job.id.partition("_")[0] for s in found.values() if s.job and s.active}, key=int):
        say("The jobs go on if you close this terminal or press Ctrl-C.")
        say(f"  To see them:   {command('gipl', 'status', runs[0].folder.parent)}")
        say(f"  To stop them:  {command('scancel', *numbers)}")
    if left:
        how = (
            "This command submits them as jobs end. If it stops, run it again"
            if slurm.wait
            else "Run this command again later"
        )
        say(f"hydra.launcher.max_queued leaves no room yet for {counted(len(left), 'run')}. {how}.", "yellow")
    while left or any(status.active for status in found.values()):
        if not slurm.wait:
            return False
        held_back = {plan.folder for plan in left}
        parts = [tally(s for folder, s in found.items() if folder not in held_back), left and f"{len(left)} to submit"]
        if (line := ", ".join(str(part) for part in parts if part)) != shown:
            say(f"{time.strftime('%H:%M:%S')}  {(shown := line)}")
        try:
            time.sleep(min(MAX_POLL_SECONDS, 1 + (time.monotonic() - start) / 30))
            left = _submit(left, runs, slurm)
            found = statuses(found)
        except KeyboardInterrupt:
            say("No longer watching. The jobs go on.")
            raise
    return True
