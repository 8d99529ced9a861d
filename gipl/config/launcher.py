"""The settings of `hydra/launcher=slurm`. They have submitit's names, and change no result."""

import re
from typing import Annotated, Any

from omegaconf import DictConfig, OmegaConf
from pydantic import AfterValidator, ValidationError

from gipl.config.fields import AS_LIST, Count, Frozen, Natural, Positive, Text
from gipl.config.validate import describe_faults
from gipl.errors import UserError


def _safe_in_a_script(text: str) -> str:
    if re.search(r"[\x00-\x1f'\"\\]", text):
        raise ValueError("It should be text without quotes, backslashes or line breaks")
    return text


def _sbatch_flag(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", text):
        raise ValueError("It should be the name of an sbatch flag, as in mail_type")
    return text


Word = Annotated[Text, AfterValidator(_safe_in_a_script)]
Flag = Annotated[str, AfterValidator(_sbatch_flag)]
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

    def gpus(self, used: int) -> int:
        """How many to ask for with `--gpus-per-node`, for a run that would use `used`."""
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
    if unknown := values.keys() - Slurm.model_fields.keys():
        raise UserError(
            f"There is no setting hydra.launcher.{min(unknown)}. For several GPUs, set train.devices. "
            f"The launcher has {', '.join(Slurm.model_fields)}."
        )
    try:
        slurm = Slurm.model_validate(values)
    except ValidationError as error:
        raise UserError("\n".join(describe_faults(error.errors(), Slurm, "hydra.launcher."))) from error
    if clash := OURS.intersection(flag.replace("_", "-") for flag in slurm.additional_parameters):
        raise UserError(f"gipl sets --{min(clash)} itself. Take it out of hydra.launcher.additional_parameters.")
    return slurm
