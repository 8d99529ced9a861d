"""A study as a paper sees it: methods, each compared with the others in a context of data and recipe."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gipl.report.cells import varying
from gipl.report.entries import Entry, Settings, Study
from gipl.runs.summary import BRANCHES

OF_ROUNDS = ("threshold", "branch.rounds")
OF_GENERATOR = ("generator", "dataset.domain")
OF_LORA = ("lora", "detector.lora_")
NAMED = ("branch", "generator", "threshold", "lora", "lora.rank")  # a method's name spells these out


class Methods:
    def __init__(self, study: Study) -> None:
        self.entries = [
            replace(entry, settings=_in_effect(entry.settings)) for entry in (*study.entries, *study.before)
        ]
        keys = varying([entry.settings for entry in self.entries])
        self.keys = list(
            dict.fromkeys([*NAMED, *(key for key in keys if key.startswith((*OF_ROUNDS, *OF_GENERATOR, *OF_LORA)))])
        )
        self.context = list(dict.fromkeys(["dataset", *(key for key in keys if key not in self.keys)]))

    def name(self, settings: Settings) -> str:
        words = [BRANCHES[settings["branch"]]]
        if generator := settings.get("generator"):
            words[0] += " (none: the control)" if settings["generator.share"] == "0.0" else f" ({generator})"
        if threshold := settings.get("threshold"):
            words[0] += ", auto" if threshold == "auto" else f" at {threshold}"
        if rank := settings.get("lora.rank"):
            words = [] if settings["branch"] == "finetune" else words
            after = "after them" if words else "after fine-tuning"
            words.append(f"LoRA {rank} {'direct' if settings['lora'] == 'direct' else after}")
        return ", ".join([*words, *spelled(settings, without(self.keys, NAMED))])


def _in_effect(settings: Settings) -> Settings:
    no_lora = settings["lora.rank"] == "0" or settings["branch"] == "zero_shot"
    idle = (
        *(OF_ROUNDS if settings["branch"] not in ("pseudo", "both") else ()),
        *(OF_GENERATOR if settings["branch"] not in ("generative", "both") else ()),
        *(OF_LORA if no_lora else ()),
        *(["train.equal_steps"] if settings["branch"] == "zero_shot" else ()),
    )
    return {key: value for key, value in settings.items() if not key.startswith(idle)}


def without(keys: Sequence[str], dropped: Sequence[str]) -> list[str]:
    return [key for key in keys if key not in dropped]


def spelled(settings: Settings, keys: Iterable[str]) -> list[str]:
    return [settings[key] if key == "dataset" else f"{key}={settings[key]}" for key in keys if key in settings]


def alike(entries: Iterable[Entry], model: Entry, keys: Sequence[str]) -> list[Entry]:
    """Those that agree with `model` on each of the keys that applies to them."""
    wanted = [(key, model.settings.get(key)) for key in keys]
    return [entry for entry in entries if all(entry.settings.get(key, value) == value for key, value in wanted)]
