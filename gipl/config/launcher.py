"""The settings of `hydra/launcher`. Those of `slurm` have submitit's names. None changes a result."""

import re
from typing import Annotated, Any, Literal

from omegaconf import DictConfig, OmegaConf
from pydantic import AfterValidator, Field, ValidationError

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


def _amount(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d*[MGT]B?|[1-9]\d{2,}", text, re.IGNORECASE):  # sbatch reads a bare 4 as 4 MB
        raise ValueError("It should be a whole number with its unit, as in 4G or 3500M")
    return text


Memory = Annotated[str, AfterValidator(_amount)]
Word = Annotated[Text, AfterValidator(_safe_in_a_script)]
Flag = Annotated[str, AfterValidator(_sbatch_flag)]
DEFAULT_GB = 16
OURS = {"array", "dependency", "error", "nodes", "ntasks", "ntasks-per-node", "output", "signal", "chdir", "time"}


class Local(Frozen):
    jobs: Annotated[Count, Field(le=256)] | Literal["auto"]


class Slurm(Frozen):
    partition: Word | None
    account: Word | None
    qos: Word | None
    constraint: Word | None
    exclude: Word | None
    gres: Word | None
    gpus_per_node: Natural | None
    cpus_per_task: Count | None
    mem_gb: Positive | Literal["auto"] | None
    mem_per_cpu: Memory | None = None
    mem_per_gpu: Memory | None = None
    timeout_min: Count
    array_parallelism: Count
    max_array_size: Count | None = None
    max_queued: Count | None = None
    max_num_timeout: Natural
    signal_delay_s: Count
    setup: Annotated[tuple[str, ...], AS_LIST]
    additional_parameters: dict[Flag, bool | Word]
    wait: bool

    @property
    def memory(self) -> dict[str, str]:
        """The flag that asks for memory, if any does. sbatch refuses more than one."""
        asked = {"mem_per_cpu": self.mem_per_cpu, "mem_per_gpu": self.mem_per_gpu}
        asked["mem"] = f"{round(self.mem_gb * 1024)}M" if isinstance(self.mem_gb, float) else None
        flags = {flag: value for flag, value in asked.items() if value}
        flags |= {flag: str(self._additional[flag]) for flag in asked if self._additional.get(flag)}
        if len(flags) > 1:
            raise UserError("SLURM takes one of hydra.launcher.mem_gb, mem_per_cpu and mem_per_gpu. Remove the others.")
        return flags or ({"mem": f"{DEFAULT_GB}G"} if self.mem_gb == "auto" else {})

    @property
    def _additional(self) -> dict[str, bool | str]:
        return {flag.replace("-", "_"): value for flag, value in self.additional_parameters.items()}

    def has_gpu(self, used: int) -> bool:
        """Whether a run that would use this many GPUs asks for any."""
        return bool(used and (self.gpus(used) or self._names_gpus))

    @property
    def _names_gpus(self) -> bool:
        flags = self._additional
        return "gpu" in f"{self.gres} {flags.get('gres')}" or any(flag.startswith("gpus") for flag in flags)

    def gpus(self, used: int) -> int:
        """How many to ask for with `--gpus-per-node`, for a run that would use `used`."""
        if self.gpus_per_node is None:
            return 0 if self._names_gpus else used
        if self.gpus_per_node not in (0, used):
            remedy = "Remove train.device=cpu" if not used else f"Set train.devices={self.gpus_per_node}"
            raise UserError(f"hydra.launcher.gpus_per_node={self.gpus_per_node}, but a run would use {used}. {remedy}.")
        return self.gpus_per_node


def read_launcher(launcher: DictConfig) -> Slurm | Local:
    values: Any = OmegaConf.to_container(launcher, resolve=True)
    target = values.pop("_target_", "")
    if target.endswith(".BasicLauncher"):
        for key in values:
            option = "local" if key in Local.model_fields else "slurm"
            raise UserError(f"hydra.launcher.{key} would have no effect. Add hydra/launcher={option}.")
        return Local(jobs=1)
    kinds: dict[str, type[Slurm | Local]] = {f"{__name__}.Slurm": Slurm, f"{__name__}.Local": Local}
    if not (kind := kinds.get(target)):
        raise UserError(f"The launcher {target} is not supported. Use hydra/launcher=slurm or local, or none.")
    if unknown := values.keys() - kind.model_fields.keys():
        raise UserError(
            f"There is no setting hydra.launcher.{min(unknown)}. For several GPUs, set train.devices. "
            f"The launcher has {', '.join(kind.model_fields)}."
        )
    try:
        settings = kind.model_validate(values)
    except ValidationError as error:
        raise UserError("\n".join(describe_faults(error.errors(), kind, "hydra.launcher."))) from error
    if clash := OURS.intersection(flag.replace("_", "-") for flag in values.get("additional_parameters", ())):
        raise UserError(f"gipl sets --{min(clash)} itself. Take it out of hydra.launcher.additional_parameters.")
    return settings
