"""A study as a paper sees it: methods, each compared with the others in a context of data and recipe."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gipl.config.schema import Config
from gipl.experiment import experiment
from gipl.generate.requests import generator_spec
from gipl.method.stage import Inputs, Setup
from gipl.planning.unused_settings import is_unused
from gipl.report.cells import group_by, varying
from gipl.report.entries import Entry, Settings, Study
from gipl.tracking.summary import method_name

NAMED = ("branch", "generator", "threshold", "lora", "lora.rank", "refine")  # a method's name spells these out

# Which of the method's settings a run reads does not depend on its data, so any data will do to find that out.
ANY_INPUTS = Inputs(Setup.model_construct(adapters=None), 1, True, None, 0, None, "", 1, 1)


def _planned(config: Config) -> object:
    return experiment(config, ANY_INPUTS), generator_spec(config), config.refines and config.refine.weights


class Methods:
    """A method's settings are those that some run reads and the plain fine-tune does not, such as LoRA's.

    Each entry keeps only those of them that it reads. The other settings that vary are the context.
    """

    def __init__(self, study: Study) -> None:
        entries = [*study.entries, *study.before]
        changing = {key for entry in entries for key, _ in entry.settings.items() ^ entries[0].settings.items()}
        keys = {*NAMED, *changing} - {"branch", "dataset", "shot", "shots"}
        alike = group_by(entries, sorted({"branch", *keys})).values()
        own = {key for group in alike for key in keys if _is_of_a_method(key, group[0].config)}
        self.entries = []
        for group in alike:
            unused = {key for key in own if is_unused(key, group[0].config, _planned)}
            self.entries += [
                replace(entry, settings={key: value for key, value in entry.settings.items() if key not in unused})
                for entry in group
            ]
        varied = varying([entry.settings for entry in self.entries])
        self.keys = list(dict.fromkeys([*NAMED, *(key for key in varied if key in own)]))
        self.context = list(dict.fromkeys(["dataset", *(key for key in varied if key not in self.keys)]))

    def name(self, entry: Entry) -> str:
        settings, labeller = entry.settings, entry.settings.get("threshold", "auto")
        name = method_name(entry.config, settings.get("generator", ""), "" if labeller == "auto" else labeller)
        return ", ".join([name, *spelled(settings, without(self.keys, NAMED))])


def _is_of_a_method(key: str, config: Config) -> bool:
    with_everything = config.changed({"branch.name": "both", "lora.rank": config.lora.rank or 1, "refine.name": "auto"})
    plain = config.as_plain_finetune.changed({"train.equal_steps": False})
    return is_unused(key, plain, _planned) and not is_unused(key, with_everything, _planned)


def is_score(threshold: str) -> bool:
    """Whether this value of the setting `threshold` is a score of Algorithm 1, and not a labeller's name."""
    return threshold[0].isdigit()


def without(keys: Sequence[str], dropped: Sequence[str]) -> list[str]:
    return [key for key in keys if key not in dropped]


def spelled(settings: Settings, keys: Iterable[str]) -> list[str]:
    return [settings[key] if key == "dataset" else f"{key}={settings[key]}" for key in keys if key in settings]


def alike(entries: Iterable[Entry], model: Entry, keys: Sequence[str]) -> list[Entry]:
    """The entries that agree with `model` on each of the keys that applies to them."""
    wanted = [(key, model.settings.get(key)) for key in keys]
    return [entry for entry in entries if all(entry.settings.get(key, value) == value for key, value in wanted)]
