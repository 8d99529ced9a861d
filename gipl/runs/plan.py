"""From a config to what the run will do: its chain of stages, and the folder that its result belongs in."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gipl.config.schema import Config, Frozen
from gipl.data.prompts import class_prompts
from gipl.data.records import Split, one_box_each
from gipl.data.task import Task
from gipl.errors import UserError, listing
from gipl.files import digest, file_digest, slug
from gipl.runs import recipes
from gipl.runs.orders import Supply, supply_for
from gipl.runs.specs import (
    RESULTS_VERSION,
    Adapters,
    Cache,
    Compute,
    Generation,
    ModelSpec,
    Rounds,
    Selection,
    Stage,
)
from gipl.runs.weights import weights_key

CHOOSE_TRAIN = {"format", "train", "train_images", "version", "holdout", "holdout_seed"}  # of the dataset's settings


class Identity(Frozen):
    """What a report needs to tell which runs may share a cell, and which one is another's baseline."""

    dataset: str
    scored: str  # a digest of the scored images, their boxes and the class names
    scored_split: str
    scored_images: int
    max_detections: int
    # What the settings only name, as "KIND: NAME", with a digest of what it held. The name may outlive the content.
    inputs: dict[str, str]
    model: str  # the key of this run's scores
    baseline: str | None  # and of those of the plain fine-tune on the same support set, with the same seed
    before: dict[str, str]  # and of the earlier models that the run scores, by name


@dataclass(frozen=True)
class Plan:
    config: Config
    task: Task
    model: ModelSpec
    weights: str
    compute: Compute
    final: Stage | None  # None stands for the pretrained model, here and below
    baselines: dict[str, Stage | None]
    plain: Stage | None  # the plain fine-tune, whether or not this run needs it
    supply: Supply = field(default_factory=Supply)
    advice: tuple[str, ...] = ()  # on how the detector suits the data

    @property
    def notes(self) -> tuple[str, ...]:
        return *self.task.notes, *self.advice

    @property
    def chain(self) -> tuple[Stage, ...]:
        """The stages that lead to the run's own model."""
        return self.final.chain if self.final else ()

    @property
    def stages(self) -> list[Stage]:
        """Every stage that the run needs, parents first."""
        needed = [*(stage for end in self.baselines.values() if end for stage in end.chain), *self.chain]
        return list({stage.key: stage for stage in needed}.values())

    @property
    def generative(self) -> Stage | None:
        return next((stage for stage in self.chain if stage.generation), None)

    @property
    def needs_images(self) -> bool:
        """Whether its generative stage is still to do. A finished one holds its images itself."""
        return self.generative is not None and not self.generative.is_done(self.store)

    @property
    def store(self) -> Path:
        """Where the stages of all the runs in `output_dir` are kept."""
        return self.folder.parent / "stages"

    @property
    def cache(self) -> Cache:
        return Cache(folder=self.store / "features", gigabytes=self.config.train.cache_gb)

    @property
    def is_dota(self) -> bool:
        """Whether the run also gets DOTA's own score and files."""
        return "dota" in (self.config.dataset.name, self.config.dataset.format)

    @property
    def most_predicted(self) -> int:
        """For each image. DOTA's own score and files know no cap."""
        return max(self.task.max_detections, self.task.room if self.is_dota else 0)

    def score_key(self, stage: Stage | None) -> str:
        """A digest of everything that the scores of the stage's model depend on."""
        model = [self.weights, self.model.model_dump(), self.compute.model_dump(), stage and stage.key]
        scoring = [self.task.scored_content, self.task.max_detections, self.config.detector.nms]
        return digest([RESULTS_VERSION, model, scoring, self.is_dota and self.most_predicted])

    def scores_file(self, stage: Stage | None) -> Path:
        return self.store / f"scores-{self.score_key(stage)}.json"

    @cached_property
    def identity(self) -> Identity:
        task, config = self.task, self.config
        inputs = {"code: gipl": str(RESULTS_VERSION), f"weights: {config.detector.weights}": self.weights}
        if config.dataset.prompts_file and self.model.prompts:
            asked = digest([task.name, config.dataset.prompts_file, config.dataset.prompts, config.detector.prompt])
            inputs[f"prompts: {asked}"] = digest(self.model.prompts)
        chosen = [task.name, config.dataset.model_dump(include=CHOOSE_TRAIN)]
        for kind, content in task.sources.items():
            place = config.dataset.unlabelled if kind == "pool" else task.support.file.name
            inputs[f"{kind}: {digest([chosen, place])}"] = content
        if task.sources:  # and to the byte, for a draw that is asked for again
            drawn = digest([task.name, [image.name for image in task.support.images]])
            inputs[f"train data: {drawn}"] = digest([task.digests[image.path] for image in task.support.images])
        if self.plain and self.plain.selection and config.fine_tunes:
            drawn = digest([task.name, [image.name for image in task.selection]])
            inputs[f"selection images: {drawn}"] = self.plain.selection.images
        if self.generative and self.generative.generation:
            asked = digest([self.supply.asked, config.generator.folder])
            inputs[f"generated images: {asked}"] = self.generative.generation.images
        return Identity(
            dataset=task.name,
            scored=task.scored_content,
            scored_split=task.scored_name,
            scored_images=len(task.scored.images),
            max_detections=task.max_detections,
            inputs=inputs,
            model=self.score_key(self.final),
            baseline=self.score_key(self.plain) if self.plain else None,
            before={name: self.score_key(stage) for name, stage in self.baselines.items()},
        )

    @cached_property
    def folder(self) -> Path:
        """Readable settings, then a digest of everything that the run's files depend on."""
        config, task = self.config, self.task
        words = [slug(task.name), slug(config.detector.name), config.branch.name]
        if config.generates:
            words.append(config.generator.name if config.generator.share else "control")
        if config.has_rounds and config.threshold.score:
            words.append(f"score{config.threshold.score:g}")
        if task.tiling:
            words.append(f"tile{task.tiling.size}")
        if config.has_lora:
            words.append(f"lora{config.lora.rank}{'-direct' if config.lora.name == 'direct' else ''}")
        if config.trains:
            words += ["all" if config.shots == "all" else f"{config.shots}shot-{config.shot}", f"seed{config.seed}"]
        key = digest(
            [
                self.score_key(self.final),
                {name: stage and stage.key for name, stage in self.baselines.items()},
                [task.scored_name, _naming(task.support), _naming(task.scored), [[i.id, i.name] for i in task.pool]],
            ]
        )
        return Path(config.output_dir).expanduser() / "_".join([*words, key[:10]])


def check_unchanged(plan: Plan) -> None:
    """A run may start hours after its plan was made, and must not file new images under the key of the old."""
    changed: list[object] = [path for path, known in plan.task.digests.items() if file_digest(path) != known]
    if weights_key(plan.config.detector.weights) != plan.weights:
        changed.append(plan.config.detector.weights)
    if plan.generative and plan.generative.generation and plan.generative.generation.images != plan.supply.key:
        changed.append("the generated images")
    if changed:
        raise UserError(f"These have changed since the command began. Run it again:{listing(changed, 5)}")


def model_spec(config: Config, task: Task) -> ModelSpec:
    detector = config.detector
    return ModelSpec(
        target=detector.target,
        classes=task.classes,
        prompts=class_prompts(task.classes, config.dataset, detector.prompt) if detector.prompt else (),
        image_size=detector.image_size,
        options={option: getattr(detector, option) for option in detector.options},
        tiling=task.tiling,
    )


def plan_run(config: Config, task: Task) -> Plan:
    detector, lora, model = config.detector, config.lora, model_spec(config, task)
    weights = weights_key(detector.weights)
    compute = Compute(device=config.train.device, precision=config.train.precision)
    if not config.trains:
        return Plan(config, task, model, weights, compute, None, {}, None)

    parts = tuple(part for part in detector.parts if part in detector.lora_parts)
    adapters = Adapters(rank=lora.rank, alpha=lora.alpha, parts=parts) if lora.rank else None
    direct = adapters is not None and lora.name == "direct"
    plain = Stage(
        name="finetune",
        model=model,
        weights=weights,
        support=task.content(task.support.images),
        recipe=recipes.first_recipe(config, task, lora=False),
        selection=_selection(config, task),
        seed=config.seed,
        compute=compute,
    )
    as_lora = {"name": "lora", "recipe": recipes.first_recipe(config, task, lora=True), "adapters": adapters}
    stage = first = plain.model_copy(update=as_lora) if direct else plain
    later = first.model_copy(update={"selection": None})  # the other stages end with their last weights
    if config.train.equal_steps:
        plain, stage = (recipes.as_long_as_the_default(one, config, task) for one in (plain, first))
    baselines = {name: stage if name == "finetune" else None for name in config.baselines}
    if config.warms_up:
        stage = later.model_copy(update={"name": "warmup", "recipe": recipes.of_the_warmup(first.recipe, task)})
    supply = supply_for(config, task) if config.generates else Supply()
    if config.generates:
        passes = 1 if config.generator.name == "compose" else recipes.PASSES
        generation = Generation(images=supply.key, share=config.generator.share, passes=passes)
        each = recipes.of_generated_images(recipes.of_a_round(first.recipe, config, recipes.taught(task)))
        stage = later.model_copy(
            update={"name": "generative", "parent": stage, "recipe": each, "generation": generation}
        )
    if config.has_rounds:
        pool = task.content(task.pool) if task.pool else None
        count = recipes.ROUNDS[config.threshold.name] if config.branch.rounds == "auto" else config.branch.rounds
        rounds = Rounds(count=count, score=config.threshold.score, nms=config.threshold.nms, pool=pool)
        whole = config.branch.rounds == config.threshold.name == "auto" and not one_box_each(task.support.images)
        each = recipes.of_a_round(first.recipe, config, recipes.taught(task) + len(task.pool_tiles), whole)
        stage = later.model_copy(update={"name": "rounds", "parent": stage, "recipe": each, "rounds": rounds})
    if adapters and not direct:
        baselines["start"] = stage
        stage = later.model_copy(update={**as_lora, "parent": stage})
    return Plan(config, task, model, weights, compute, stage, baselines if task.scored.labelled else {}, plain, supply)


def _selection(config: Config, task: Task) -> Selection | None:
    if not task.selection:
        return None
    return Selection(
        checkpoints=config.select.checkpoints,
        images=task.content(task.selection),
        nms=config.detector.nms,
        max_detections=task.max_detections,
    )


def _naming(split: Split) -> object:
    """The ids and names that exported files carry."""
    return [[[image.id, image.name] for image in split.images], sorted(split.category_ids.items())]
