"""The settings of `hydra/launcher=slurm`. They have submitit's names, and change no result."""

from typing import Annotated, Any

from omegaconf import DictConfig, OmegaConf
from pydantic import Field, ValidationError

from gipl.config.schema import AS_LIST, Count, Frozen, Natural, Positive, TrainConfig
from gipl.errors import UserError

Word = Annotated[str, Field(pattern=r"^[^\x00-\x1f'\"\\]+$")]  # it has to stay on its line of the job script
Flag = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]*$")]
OURS = {"array", "dependency", "error", "nodes", "ntasks", "ntasks-per-node", "output", "signal", "chdir", "time"}


class Slurm(Frozen):
    partition: Word | None
    account: Word | None
    qos: Word | None
    constraint: Word | None
    exclude: Word | None
    gres: Word | None
    gpus_per_node: Natural | None
    cpus_per_task: Count | None
    mem_gb: Positive
    timeout_min: Count
    array_parallelism: Count
    max_num_timeout: Natural
    signal_delay_s: Count
    setup: Annotated[tuple[str, ...], AS_LIST]
    additional_parameters: dict[Flag, bool | Word]
    wait: bool

    def gpus(self, train: TrainConfig) -> int:
        """How many to ask for with `--gpus-per-node`."""
        used = 0 if train.device == "cpu" else train.devices
        if self.gpus_per_node is None:
            return 0 if self.gres and "gpu" in self.gres else used
        if self.gpus_per_node not in (0, used):
            remedy = "Remove train.device=cpu" if not used else f"Set train.devices={self.gpus_per_node}"
            raise UserError(f"hydra.launcher.gpus_per_node={self.gpus_per_node}, but a run would use {used}. {remedy}.")
        return self.gpus_per_node


def read_launcher(launcher: DictConfig) -> Slurm | None:
    """None stands for this machine."""
    values: Any = OmegaConf.to_container(launcher, resolve=True)
    target = values.pop("_target_", "")
    if target.endswith(".BasicLauncher"):
        if values:
            raise UserError(f"hydra.launcher.{next(iter(values))} would have no effect. Add hydra/launcher=slurm.")
        return None
    if target != f"{__name__}.Slurm":
        raise UserError(f"The launcher {target} is not supported. Use hydra/launcher=slurm, or none.")
    try:
        slurm = Slurm.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"hydra.launcher.{fault['loc'][0]}={fault['input']!r} is not valid. {fault['msg']}.") from error
    if clash := OURS.intersection(flag.replace("_", "-") for flag in slurm.additional_parameters):
        raise UserError(f"gipl sets --{min(clash)} itself. Take it out of hydra.launcher.additional_parameters.")
    return slurm
