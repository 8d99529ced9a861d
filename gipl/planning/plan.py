"""The plan of a run: its data, its stages, and the folder that its result belongs in."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from gipl.config.component import Component
from gipl.config.schema import Config, LoggerConfig
from gipl.data.completeness import count_roles, describe_roles
from gipl.data.continued import continued
from gipl.data.prompts import class_prompts
from gipl.data.records import Split, one_box_each
from gipl.data.task import Task, Tasks
from gipl.experiment import Experiment, experiment
from gipl.files import digest, slug
from gipl.generate.requests import GeneratedSet, generated_set
from gipl.hub.earlier_run import EarlierRun, earlier_run
from gipl.hub.specs import RESULTS_VERSION, Compute, ModelSpec
from gipl.hub.weights import NO_WEIGHTS, weights_key
from gipl.method.generate import Generative
from gipl.method.refine import Refinement
from gipl.method.stage import Inputs, Setup, Stage, Stored
from gipl.planning.advice import advice


@dataclass(frozen=True)
class Resources:
    """How the stages are run. None of this changes their recipes."""

    devices: int
    cache_gb: float
    accumulate: int = 1
    workers: int | Literal["auto"] = 0
    save_every: float = 0
    checkpointing: bool = False
    loggers: tuple[Component, ...] = ()


@dataclass(frozen=True)
class Plan:
    """Two plans are equal if their runs would do the same, whatever their settings say."""

    config: Config = field(compare=False)  # for the records, and for the folder's name
    task: Task
    setup: Setup
    weights: tuple[str, str | None]  # where to get the pretrained weights, and their vocabulary
    refine_weights: tuple[str, ...]  # likewise for the second stage
    experiment: Experiment
    nms: float
    generated: GeneratedSet
    resources: Resources
    wandb: LoggerConfig | None
    inputs: Inputs = field(compare=False)  # what `experiment` was made from
    earlier: EarlierRun | None = None  # under `init_from`
    folds: int = 0  # of the cross-validation that takes the place of a score
    undecided: "Plan | None" = None  # once the images have been judged, the plan as it was, which names the folder
    advice: tuple[str, ...] = field(default=(), compare=False)  # on how the detector suits the data
    plain_key: str | None = field(default=None, compare=False)  # the `score_key` of the plain fine-tune on its data

    @property
    def notes(self) -> tuple[str, ...]:
        return *self.task.notes, *describe_roles(self.roles), *self.advice

    @property
    def roles(self) -> dict[str, int]:
        """How many train images are complete, partial, background and unlabelled, and why."""
        return count_roles(self.task.train, self.task.support.images, self.config.dataset.complete)

    @property
    def final(self) -> Stage | None:
        return self.experiment.final

    @property
    def refinement(self) -> Refinement | None:
        return self.experiment.refinement

    @property
    def baselines(self) -> dict[str, Stage | None]:
        return self.experiment.baselines if self.task.scored.labelled else {}

    @property
    def chain(self) -> tuple[Stage, ...]:
        """The stages that lead to the run's own model."""
        return self.final.chain if self.final else ()

    @cached_property
    def stages(self) -> list[Stage]:
        """Every stage that the run needs, parents first."""
        needed = [*(stage for end in self.baselines.values() if end for stage in end.chain), *self.chain]
        return list({stage.key: stage for stage in needed}.values())

    @property
    def stored(self) -> list[Stored]:
        """Those, the judgement of completeness with its own warm-up, and the second stage."""
        first = [judgement.parent, judgement] if (judgement := self.experiment.judgement) else []
        return [*first, *self.stages, *filter(None, [self.refinement])]

    @property
    def generative(self) -> Generative | None:
        return next((stage for stage in self.chain if isinstance(stage, Generative)), None)

    @property
    def needs_images(self) -> bool:
        """Whether its generative stage is still to do. A finished one holds its images itself."""
        return self.generative is not None and not self.generative.is_done(self.store)

    @property
    def gpus(self) -> int:
        return 0 if self.setup.compute.device == "cpu" else self.resources.devices

    @property
    def store(self) -> Path:
        """Where the stages of all the runs in `output_dir` are kept."""
        return self.config.output / "stages"

    @property
    def is_dota(self) -> bool:
        return self.config.is_dota

    @property
    def max_predictions(self) -> int:
        """For each image. DOTA's own score and files have no cap, so they get as many as the images need."""
        return max(self.task.max_detections, self.task.crowd_cap if self.is_dota else 0)

    def score_key(self, stage: Stored | None) -> str:
        """A digest of everything that the scores of the stage's model depend on."""
        model = [self.setup.weights, self.setup.model.for_key(), self.setup.compute.for_key(), stage and stage.key]
        model += [self.setup.start] if self.setup.start else []
        scoring = [self.task.scored_content, self.task.max_detections, self.nms]
        return digest([RESULTS_VERSION, model, scoring, self.is_dota and self.max_predictions])

    @property
    def own_score_key(self) -> str:
        return self.score_key(self.refinement or self.final)

    @cached_property
    def folder(self) -> Path:
        """Readable settings, then a digest of everything that the run's files depend on."""
        if self.undecided:
            return self.undecided.folder
        task = self.task
        key = digest(
            [
                self.own_score_key,
                {name: stage and stage.key for name, stage in self.baselines.items()},
                [task.scored_name, _naming(task.support), _naming(task.scored), [[i.id, i.name] for i in task.pool]],
                *([self.folds] if self.folds else []),
            ]
        )
        return self.config.output / "_".join([*_folder_words(self.config, task), key[:10]])


def plan_run(config: Config, tasks: Tasks) -> Plan:
    plan = bare_plan(config, tasks)
    # It keeps the second stage, whose encoder has a part in judging which images are complete.
    settings = config.as_plain_finetune.changed({"refine.name": config.refine.name})
    plain = bare_plan(settings, tasks) if config.trains else None
    notes = advice(config.detector.name, plan.weights[0], plan.task, plan.setup.model)
    return replace(plan, advice=notes, plain_key=plain.score_key(plain.final) if plain else None)


def bare_plan(config: Config, tasks: Tasks) -> Plan:
    """Without the parts that only describe the run.

    It must read a setting only where that setting matters, because that is how `unused_settings` finds the others.
    """
    earlier, train, weights = earlier_run(config), config.train, config.detector.weights or NO_WEIGHTS
    task = continued(tasks.load(config), earlier.folder, earlier.card.model.classes) if earlier else tasks.load(config)
    setup = Setup(
        model=model_spec(config, task, earlier),
        weights=weights_key(weights),
        support=task.support_content,
        adapters=None,
        seed=config.seed,
        compute=train.subset(Compute),
        start=earlier.key if earlier else None,
    )
    refine_weights = config.refine.weights if config.refines else ()
    generated = generated_set(config, task)
    inputs = Inputs(
        setup=setup,
        labelled_images=len(task.labelled_tiles),
        one_box_each=one_box_each(task.support.images),
        pool=task.content(task.pool) if task.pool else None,
        pool_images=len(task.pool_tiles),
        selection=task.content(task.selection) if task.selection else None,
        generated=generated.key,
        nms=config.detector.nms,
        max_detections=task.max_detections,
        refine_weights=tuple(map(weights_key, refine_weights)),
        has_complete=any(image.complete for image in task.support.images),
        is_all_complete=all(image.complete for image in task.labelled_in_rounds),
        is_undecided=task.is_undecided,
        unlabelled_classes=task.unlabelled_classes,
    )
    resources = Resources(train.devices, train.cache_gb)
    if config.trains:
        loggers = tuple(config.loggers.values())
        in_training = {name: getattr(train, name) for name in ("accumulate", "workers", "save_every", "checkpointing")}
        resources = replace(resources, **in_training, loggers=loggers)
    return Plan(
        config=config,
        task=task,
        setup=setup,
        weights=(weights, config.detector.vocabulary),
        refine_weights=refine_weights,
        experiment=experiment(config, inputs),
        nms=config.detector.nms,
        generated=generated,
        resources=resources,
        wandb=config.logger if config.logger.name == "wandb" else None,
        inputs=inputs,
        earlier=earlier,
        folds=config.eval.folds if task.wants_estimate and not config.generates else 0,
    )


def model_spec(config: Config, task: Task, earlier: EarlierRun | None = None) -> ModelSpec:
    detector = config.detector
    learned = earlier.prompts_of(task.classes) if earlier else {}
    return ModelSpec(
        target=detector.target,
        source=detector.source,
        classes=task.classes,
        prompts=class_prompts(task.classes, config.dataset, detector.prompt, learned) if detector.prompt else (),
        image_size=detector.image_size,
        options=detector.arguments,
        tiling=task.tiling,
    )


def _folder_words(config: Config, task: Task) -> list[str]:
    words = [slug(task.name), slug(config.detector.name), config.branch.name]
    if config.generates:
        words.append(slug(config.generator.name) if config.generator.share else "control")
    if config.has_rounds and config.threshold.is_algorithm_1:
        words.append(f"score{config.threshold.score:g}")
    if task.tiling:
        words.append(f"tile{task.tiling.size}")
    if config.has_lora:
        words.append(f"lora{config.lora.rank}{'' if config.lora_comes_last else '-direct'}")
    if config.init_from:
        words.append("continued")
    if config.refines:
        words.append("refined")
    if config.trains:
        words += ["all" if config.shots == "all" else f"{config.shots}shot-{config.shot}", f"seed{config.seed}"]
    return words


def _naming(split: Split) -> object:
    """The ids and names that exported files carry."""
    return [[[image.id, image.name] for image in split.images], sorted(split.category_ids.items())]
