"""One run as a SLURM job."""

import os
import signal
import socket
import sys
from typing import Any

from submitit import JobEnvironment
from submitit.core.utils import UncompletedJobError
from submitit.helpers import Checkpointable

from gipl.config.plugins import importable
from gipl.config.schema import Config
from gipl.data.task import Tasks
from gipl.errors import UserError
from gipl.execution.run import run
from gipl.planning.plan import Plan, plan_run
from gipl.stopping import Stopped, stopped_by
from gipl.store.locks import lock_for
from gipl.store.run_folder import reason_for
from gipl.store.status import Job, Status, heartbeat, our_job, write_status
from gipl.sweep.waves import to_compute
from gipl.tracking.summary import show_result

# Jobs are ordered so that they need not wait. Where one must, it holds its GPU idle for at most this many seconds.
TIMEOUT = 300


def _require_gpu() -> None:
    from gipl.nn.gpu_faults import cuda_fault

    if fault := cuda_fault():
        raise UserError(
            f"The job asked SLURM for a GPU, but cannot use one on {socket.gethostname()}. {fault} "
            "To train on CPUs, set train.device=cpu."
        )


class RunJob(Checkpointable):
    """Holds the settings as they were at submission, so that an edit to a YAML file changes no queued job."""

    def __init__(self, plan: Plan, has_gpu: bool) -> None:
        self.settings: dict[str, Any] = plan.config.settings()
        self.folder, self.stages, self.has_gpu = plan.folder, [stage.key for stage in to_compute(plan)], has_gpu
        self.import_path = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100  # for the user's own classes

    def __call__(self) -> None:
        os.environ["HF_HUB_OFFLINE"] = "1"  # the weights were fetched at submission, and a firewall may never answer
        job = our_job(JobEnvironment().job_id, self.stages)
        requeue: Any = signal.getsignal(signal.SIGUSR2)  # submitit's own handler, which would not wait for a checkpoint
        try:
            with stopped_by(signal.SIGUSR2, signal.SIGTERM), heartbeat([self.folder]), importable(self.import_path):
                self._run(job)
        except Stopped as stop:
            signal.signal(signal.SIGUSR2, signal.SIG_IGN)
            write_status(self.folder, Status(state="queued", job=job))
            if stop.number == signal.SIGTERM:  # SLURM requeues a preempted job itself, and a cancelled one stays so
                sys.exit(143)
            try:
                requeue(stop.number, None)
            except UncompletedJobError:
                self._fail(job, "It ran out of time too often. Raise hydra.launcher.timeout_min, and submit it again.")
        except Exception as error:
            self._fail(job, reason_for(error))

    def _run(self, job: Job) -> None:
        if self.has_gpu:
            _require_gpu()
        config = Config.model_validate(self.settings)
        plan = plan_run(config, Tasks())
        if plan.folder != self.folder:
            raise UserError("Its data, its weights or gipl itself changed while it was queued. Submit it again.")
        with lock_for(plan.folder, TIMEOUT):
            show_result(plan, run(plan, TIMEOUT, job))

    def _fail(self, job: Job, reason: str) -> None:
        write_status(self.folder, Status(state="failed", error=reason, job=job))
        sys.exit(f"Error: {reason}")  # so that SLURM, too, shows the job as failed
