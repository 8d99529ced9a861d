"""Finding the settings that have no effect on a run: those without which it is planned just the same."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from pydantic import BaseModel

from gipl.config.schema import Config
from gipl.errors import UserError

ALWAYS_ACCEPTED = {"shots", "shot", "seed", "data_dir", "output_dir", "dry_run", "dataset.source", "dataset.layout"}
# Planning always reads these settings, so their plans are compared with those for the value that switches them off.
OFF = {"lora.rank": 0, "eval.baselines": (), "refine": "none"}
# Other keys of these groups can matter while the choice of an option does not, so one key stands for that choice.
CHOICES = {"lora": "lora.name", "threshold": "threshold.target", "refine": "refine.name"}

Planner = Callable[[Config], object]


def is_unused(key: str, config: Config, planner: Planner) -> bool:
    try:
        return planner(_without(config, key)) == planner(config)
    except AttributeError:  # the planner has read the missing setting
        return False


def _without(config: Config, key: str) -> Config:
    """A copy from which the setting or section is missing, so that reading it raises AttributeError."""
    if key in OFF:
        return config.changed({CHOICES.get(key, key): OFF[key]})
    section, _, rest = CHOICES.get(key, key).partition(".")
    field, config = rest.partition(".")[0].strip("_"), config.model_copy()
    if field and isinstance(values := vars(config).get(section), BaseModel):
        values = vars(config)[section] = values.model_copy()
        vars(values).pop(field, None)
        (values.model_extra or {}).pop(field, None)
    else:
        vars(config).pop(section, None)
    return config


def refuse_unused(typed: Mapping[str, str], configs: Sequence[Config], planner: Planner) -> None:
    """Refuse a setting that affects none of `configs`. `typed` maps each key on the command line to its override."""
    for key, override in typed.items():
        is_off = key in OFF and all(_without(config, key) == config for config in configs)
        # Any other key is a group of the user's own, whose YAML files may set what they like, as presets do.
        is_setting = key.partition(".")[0] in Config.model_fields
        if not is_setting or key in ALWAYS_ACCEPTED or is_off:
            continue
        if all(is_unused(key, config, planner) for config in configs):
            reason = next(_conditions(key, configs[0], planner), "No run of this command reads it.")
            raise UserError(f"{override} would have no effect. {reason} Remove it, or change that.")


def _conditions(key: str, config: Config, planner: Planner) -> Iterator[str]:
    """The schema's words on when the setting applies, with its section's first if all of that is unused."""
    section, _, rest = key.partition(".")
    fields = getattr(type(getattr(config, section)), "model_fields", {})
    own = [fields[name] for name in rest.split(".")[:1] if name in fields]
    whole = [Config.model_fields[section]]
    ordered = whole + own if key not in OFF and is_unused(section, config, planner) else own + whole
    return (field.description for field in ordered if field.description)
