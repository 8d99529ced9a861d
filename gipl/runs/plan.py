"""From a config to what the run will do: its chain of stages, and the folder that its result belongs in."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gipl.config.effect import trained_parts
from gipl.config.schema import Config
from gipl.data.prompts import class_prompts
from gipl.data.records import Images, Split
from gipl.data.task import Task
from gipl.files import digest, slug
from gipl.runs.specs import RESULTS_VERSION, Adapters, Compute, Group, ModelSpec, Recipe, Rounds, Stage
from gipl.runs.weights import weights_key

# The warm-up of threshold=auto is short and gentle: at the full rates, the box layers overfit the few given boxes.
WARMUP_STEPS = 100
WARMUP_STEPS_PER_IMAGE = 20
WARMUP_RATE = 0.4


@dataclass(frozen=True)
class Plan:
    config: Config
    task: Task
    model: ModelSpec
    weights: str
    compute: Compute
    final: Stage | None  # None stands for the pretrained model, here and below
    baselines: dict[str, Stage | None]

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
    def store(self) -> Path:
        """Where the stages of all the runs in `output_dir` are kept."""
        return self.folder.parent / "stages"

    @cached_property
    def folder(self) -> Path:
        """Readable settings, then a digest of everything that the run's files depend on."""
        config, task = self.config, self.task
        words = [slug(task.name), slug(config.detector.name), config.branch.name]
        if config.branch.name == "pseudo" and config.threshold.score:
            words.append(f"score{config.threshold.score:g}")
        if config.lora.rank:
            words.append(f"lora{config.lora.rank}{'-direct' if config.lora.name == 'direct' else ''}")
        if config.trains:
            words += ["all" if config.shots == "all" else f"{config.shots}shot-{config.shot}", f"seed{config.seed}"]
        key = digest(
            [
                RESULTS_VERSION,
                [self.weights, self.model.model_dump(), self.compute.model_dump(), self.final and self.final.key],
                {name: stage and stage.key for name, stage in self.baselines.items()},
                [task.scored_name, task.max_detections, config.detector.nms, _content(task.scored.images, task)],
                [_naming(task.support), _naming(task.scored)],
            ]
        )
        return Path(config.output_dir).expanduser() / "_".join([*words, key[:10]])


def plan_run(config: Config, task: Task) -> Plan:
    detector, lora = config.detector, config.lora
    model = ModelSpec(
        target=detector.target,
        classes=task.classes,
        prompts=class_prompts(task.classes, config.dataset, detector.prompt) if detector.prompt else (),
        image_size=detector.image_size,
    )
    weights = weights_key(detector.weights)
    compute = Compute(device=config.train.device, precision=config.train.precision)
    if not config.trains:
        return Plan(config, task, model, weights, compute, None, {})

    parts = tuple(part for part in detector.parts if part in detector.lora_parts)
    adapters = Adapters(rank=lora.rank, alpha=lora.alpha, parts=parts) if lora.rank else None
    direct = adapters is not None and lora.name == "direct"
    stage = plain = Stage(
        name="lora" if direct else "finetune",
        model=model,
        weights=weights,
        support=_content(task.support.images, task),
        recipe=_recipe(config, task, lora=direct),
        adapters=adapters if direct else None,
        seed=config.seed,
        compute=compute,
    )
    if config.branch.name == "pseudo":
        if config.threshold.name == "auto":
            stage = plain.model_copy(update={"name": "warmup", "recipe": _warmup(plain.recipe, task)})
        rounds = Rounds(count=config.branch.rounds, score=config.threshold.score, nms=config.threshold.nms)
        # A round goes on from trained weights, and a longer one only learns its labels' gaps by heart.
        each = plain.recipe.model_copy(update={"steps": config.train.steps or math.ceil(plain.recipe.steps / 2)})
        stage = plain.model_copy(update={"name": "rounds", "parent": stage, "recipe": each, "rounds": rounds})
    if adapters and not direct:
        recipe = _recipe(config, task, lora=True)
        stage = plain.model_copy(update={"name": "lora", "parent": stage, "recipe": recipe, "adapters": adapters})
    baselines = {name: plain if name == "finetune" else None for name in config.baselines}
    return Plan(config, task, model, weights, compute, stage, baselines)


def _recipe(config: Config, task: Task, lora: bool) -> Recipe:
    detector = config.detector
    rates: dict[Group, float] = {"classes": detector.class_lr}
    for part in trained_parts(config, lora):
        rates[part] = detector.lr if part == "head" else detector.backbone_lr
    if lora:
        rates["adapters"] = detector.lora_lr
    for_epochs = math.ceil(detector.epochs * len(task.support.images) / detector.batch_size)
    return Recipe(
        steps=config.train.steps or max(detector.min_steps, for_epochs),
        batch_size=detector.batch_size,
        rates=rates,
        weight_decay=detector.weight_decay,
        clip=detector.clip,
        flips=detector.flips,
    )


def _warmup(recipe: Recipe, task: Task) -> Recipe:
    rates = {group: WARMUP_RATE * rate for group, rate in recipe.rates.items()}
    steps = min(WARMUP_STEPS, WARMUP_STEPS_PER_IMAGE * len(task.support.images), recipe.steps)
    return recipe.model_copy(update={"steps": steps, "rates": rates})


def _content(images: Images, task: Task) -> str:
    """Bytes and boxes, with no id, name or path."""
    return digest(
        [
            [task.digests[image.path], image.width, [[box.xyxy, box.label, box.ignore] for box in image.boxes]]
            for image in images
        ]
    )


def _naming(split: Split) -> object:
    """The ids and names that exported files carry."""
    return [[[image.id, image.name] for image in split.images], sorted(split.category_ids.items())]
