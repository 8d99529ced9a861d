"""The runs of a study as the report sees them: settings, a seed, and scores or the reason why there are none."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gipl.config.component import Component
from gipl.config.plugins import is_ours
from gipl.config.schema import Config
from gipl.errors import UserError
from gipl.experiment import UNREFINED
from gipl.files import digest
from gipl.hub.card import RESULT
from gipl.store.result import Identity, Result, read_result
from gipl.store.status import Status, statuses
from gipl.store.study import Request, read_requests
from gipl.terminal import counted

# These change no score, or are what the dataset's label stands for.
HIDDEN_SETTINGS = (
    *(
        "seed",
        "output_dir",
        "data_dir",
        "dry_run",
        "logger",
        "loggers",
        "eval",
        "train.save_every",
        "train.cache_gb",
        "train.checkpointing",
        "train.workers",
    ),
    *("dataset.root", "dataset.format", "dataset.source", "dataset.layout", "threshold.score"),
    *("generator.store", "generator.url", "generator.max_images"),
)

Settings = dict[str, str]


@dataclass(frozen=True)
class Measured:
    """What is known of one model on one set of scored images."""

    metrics: Mapping[str, Any]
    trainable_weights: int
    rounds: Sequence[Mapping[str, Any]]

    @property
    def pseudo_boxes(self) -> int | None:
        return self.rounds[-1]["pseudo_boxes"] if self.rounds else None


@dataclass(frozen=True)
class Entry:
    config: Config
    settings: Settings  # the config as text, with the dataset's label
    seed: int
    folder: Path
    identity: Identity
    status: Status
    measured: Measured | None
    baseline: Measured | None  # the plain fine-tune on the same support set, with the same seed


@dataclass(frozen=True)
class Study:
    output: Path
    requests: Sequence[Request]
    results: Mapping[Path, Result]
    entries: Sequence[Entry]  # one for each combination of settings and seed that was asked for
    before: Sequence[Entry]  # the earlier models that those runs scored, under the settings that would make them
    newest: set[str]  # for each dataset, the label of the version that was last asked for


def read_study(output: Path) -> Study:
    requests = read_requests(output)
    found = statuses(dict.fromkeys(output / request.folder for request in requests))
    results = {folder: read_result(folder) for folder in found if (folder / RESULT).is_file()}
    # A model's own run knows more of it than one that scored it as a baseline.
    known = dict(pair for measure in (_before, _own) for result in results.values() for pair in measure(result))
    labels = _dataset_labels([request.identity for request in requests])

    def entry(config: Config, dataset: str, folder: Path, identity: Identity) -> Entry:
        baseline = known.get(identity.baseline or "") if identity.baseline != identity.model else None
        settings = {**_settings(config), "dataset": dataset}
        return Entry(
            config, settings, config.seed, folder, identity, found[folder], known.get(identity.model), baseline
        )

    latest = {name: content for request in requests for name, content in request.identity.inputs.items()}
    current: dict[object, Entry] = {}
    earlier, newest = [], {}
    for request in requests:
        newest[request.identity.dataset] = labels[_scored_on(request.identity)]
        dataset = labels[_scored_on(request.identity)] + _version(request.identity, latest)
        new = entry(_config(request, output), dataset, output / request.folder, request.identity)
        old = current.setdefault(place := (tuple(new.settings.items()), new.seed), new)
        # Two folders can hold one model, as when only their baselines differ. A finished one comes first.
        if new.folder in results or old.folder not in results or old.identity.model != new.identity.model:
            current[place] = new
        earlier.append((place, new))
    before = [
        entry(
            _config_before(e.config, name),
            e.settings["dataset"],
            e.folder,
            e.identity.model_copy(update={"model": model}),
        )
        for place, e in earlier
        for name, model in e.identity.before.items()
        if e is current[place] or (model in known and e.identity.model == current[place].identity.model)
    ]
    return Study(output, requests, results, list(current.values()), before, set(newest.values()))


def _before(result: Result) -> Iterator[tuple[str, Measured]]:
    rounds = result["rounds"]
    for name, metrics in result["baselines"].items():
        yield (
            result["identity"]["before"][name],
            Measured(metrics, metrics["trainable_weights"], rounds if name in ("start", UNREFINED) else ()),
        )


def _own(result: Result) -> Iterator[tuple[str, Measured]]:
    if result["metrics"]:
        yield result["identity"]["model"], Measured(result["metrics"], result["trainable_weights"], result["rounds"])


def _config(request: Request, output: Path) -> Config:
    """Settings that an older gipl did not have get the values that it behaved as."""
    try:
        return Config.model_validate(request.config)
    except ValidationError as error:
        raise UserError(
            f"The settings of {output / request.folder} are damaged, or from a newer gipl. Upgrade, or move that run."
        ) from error


def _settings(config: Config) -> Settings:
    """Each key with its value as text. A group's choice is under the group's name."""
    flat, stored = {}, config.settings()
    stored["callbacks"] = {"name": ", ".join(map(_as_call, config.callbacks.values()))}
    for group, values in stored.items():
        for key, value in values.items() if isinstance(values, dict) else [("name", values)]:
            name = group if key == "name" else f"{group}.{key}"
            if name not in HIDDEN_SETTINGS and group not in HIDDEN_SETTINGS and key not in ("_target_", "_source_"):
                flat[name] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    # These two changed the loss only in the first release, whose settings have no `train.workers`.
    if "workers" in config.train.model_fields_set:
        flat |= {"train.devices": "1", "train.accumulate": "1"}
    if not config.refines:
        flat = {key: value for key, value in flat.items() if not key.startswith("refine.")} | {"refine": "none"}
    if config.shots != "all":
        del flat["dataset.complete"]
    if not config.has_lora:
        flat = {key: value for key, value in flat.items() if not key.startswith("detector.lora_")}
    flat["threshold"] = str(config.threshold.score) if config.threshold.is_algorithm_1 else "auto"
    for group, component in config.components.items():
        if group in flat and not is_ours(component.target):  # a name alone may stand for several classes
            flat[group] = component.target.rpartition(".")[2]
    if not is_ours(config.threshold.target):
        flat["threshold.score"] = str(config.threshold.score)
    return flat


def _as_call(component: Component) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in sorted(component.own_settings.items()))
    return f"{component.target.rpartition('.')[2]}({arguments})"


def _config_before(config: Config, name: str) -> Config:
    """The settings that would make the baseline of this name as a run of its own."""
    config = config.changed({"refine.name": "none"})
    if name == UNREFINED:
        return config
    keeps_adapters = name == "finetune" and not config.lora_comes_last
    branch = config.branch.name if name == "start" else name
    return config.changed({"branch.name": branch, "lora.rank": config.lora.rank if keeps_adapters else 0})


def _scored_on(identity: Identity) -> tuple[str, str, int]:
    return identity.dataset, identity.scored, identity.max_detections


def _dataset_labels(identities: Sequence[Identity]) -> dict[tuple[str, str, int], str]:
    """The dataset's name and, where that is not enough, what tells its scored images or caps apart."""
    by_name: dict[str, dict[tuple[str, str, int], Identity]] = defaultdict(dict)
    for identity in identities:
        by_name[identity.dataset][_scored_on(identity)] = identity
    labels = {}
    for name, tests in by_name.items():
        for key, test in tests.items():
            details = []
            if len({other.scored for other in tests.values()}) > 1:
                details.append(f"{counted(test.scored_images, test.scored_split + ' image')}, {test.scored[:6]}")
            if len({other.max_detections for other in tests.values()}) > 1:
                details.append(f"cap {test.max_detections}")
            labels[key] = f"{name} ({', '.join(details)})" if details else name
    return labels


def _version(identity: Identity, latest: Mapping[str, str]) -> str:
    """Words that set a run apart if its inputs have changed since, so that it is not averaged with newer ones."""
    older = {name: content for name, content in identity.inputs.items() if content != latest[name]}
    kinds = dict.fromkeys(name.partition(":")[0] for name in older)
    return f" (earlier {' and '.join(kinds)}, {digest(older)[:6]})" if older else ""
