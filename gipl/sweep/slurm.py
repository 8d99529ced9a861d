"""Submitting the runs of a command as job arrays, and watching them."""

import itertools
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
from gipl.sweep.waves import to_compute, waves
from gipl.terminal import command, counted, say
from gipl.tracking.overview import JOBS, tally

MAX_ARRAY_SIZE = 1000  # SLURM's default limit
MAX_POLL_SECONDS = 30  # seconds between two questions to SLURM


def check_slurm(runs: Sequence[Plan], slurm: Slurm, dry_run: bool) -> None:
    for plan in runs:
        slurm.gpus(plan.gpus)
        output = str(plan.folder.parent.resolve())
        if any(character in "%\\'\"" or not character.isprintable() for character in output):
            raise UserError(
                f"SLURM cannot write its logs to {output!r}: it gives a meaning to %, quotes, backslashes and line "
                "breaks. Choose an output_dir without them."
            )
    if runs and not dry_run and not (shutil.which("sbatch") and shutil.which("srun")):
        raise UserError("This machine has no sbatch. Run the command on a login node, or drop hydra/launcher=slurm.")


def submit(runs: Sequence[Plan], slurm: Slurm) -> None:
    """Queue everything now, so that the sweep does not depend on this process."""
    for output in dict.fromkeys(plan.folder.parent for plan in runs):
        with lock_for(output / JOBS, 60):
            found = statuses(path.parent for path in output.glob(f"*/{STATUS}"))
            taken = {folder for folder, status in found.items() if status.active or status.state == "finished"}
            new = [plan for plan in runs if plan.folder.parent == output and plan.folder not in taken]
            needed = {key for plan in new for key in to_compute(plan)}
            jobs = [status.job for status in found.values() if status.active and status.job]
            after = sorted({job.id.partition("_")[0] for job in jobs if needed.intersection(job.stages)})
            for array in _arrays(new):
                after = [_submit_array(array, slurm, after)]


def _arrays(runs: Sequence[Plan]) -> Iterator[list[Plan]]:
    """Each waits for the one before, so the limit on parallel jobs holds for the whole sweep."""
    for wave in waves(runs):
        for _, group in itertools.groupby(sorted(wave, key=_needs), _needs):
            alike = list(group)
            yield from (alike[start : start + MAX_ARRAY_SIZE] for start in range(0, len(alike), MAX_ARRAY_SIZE))


def _needs(plan: Plan) -> tuple[int, int]:
    return plan.resources.devices, plan.gpus


def _submit_array(runs: Sequence[Plan], slurm: Slurm, after: Sequence[str]) -> str:
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    from gipl.sweep.job import RunJob

    cpus = slurm.cpus_per_task or 2 * runs[0].resources.devices
    from_checkout = f"export PYTHONPATH={shlex.quote(str(HOME))}${{PYTHONPATH:+:$PYTHONPATH}}"
    executor = SlurmExecutor(runs[0].folder.parent / JOBS, max_num_timeout=slurm.max_num_timeout)
    executor.update_parameters(
        **slurm.model_dump(include={"partition", "account", "qos", "constraint", "exclude", "gres"}),
        job_name="gipl",
        time=slurm.timeout_min,
        mem=f"{round(slurm.mem_gb * 1024)}M",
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
        additional_parameters={"requeue": True, **slurm.additional_parameters},
    )
    before, tasks = [reported_status(plan.folder) for plan in runs], [RunJob(plan) for plan in runs]
    try:
        jobs = executor.submit_array(tasks)
    except FailedJobError as error:
        said = " ".join(str(error).split())
        raise UserError(
            f"SLURM refused the jobs ({said}). Check the hydra.launcher settings, and run the command again. "
            "Jobs that it accepted stay queued, and are not submitted twice."
        ) from error
    for task, job, status in zip(tasks, jobs, before, strict=True):
        if reported_status(task.folder) == status:  # or the job has started already
            write_status(task.folder, Status(state="queued", job=our_job(job.job_id, task.stages)))
    number = jobs[0].job_id.partition("_")[0]
    say(f"Submitted {counted(len(jobs), 'run')} as job {number}" + (f", after {', '.join(after)}." if after else "."))
    return number


def watch(runs: Sequence[Plan], wait: bool) -> bool:
    """Report on the runs until none is queued or running, and tell whether it came to that."""
    start, shown = time.monotonic(), ""
    found = statuses(plan.folder for plan in runs)
    if numbers := sorted({s.job.id.partition("_")[0] for s in found.values() if s.job and s.active}, key=int):
        say("The jobs go on if you close this terminal or press Ctrl-C.")
        say(f"  To see them:   {command('gipl', 'status', runs[0].folder.parent)}")
        say(f"  To stop them:  {command('scancel', *numbers)}")
    while any(status.active for status in found.values()):
        if not wait:
            return False
        if (line := tally(found.values())) != shown:
            say(f"{time.strftime('%H:%M:%S')}  {(shown := line)}")
        try:
            time.sleep(min(MAX_POLL_SECONDS, 1 + (time.monotonic() - start) / 30))
            found = statuses(found)
        except KeyboardInterrupt:
            say("No longer watching. The jobs go on.")
            raise
    return True
