"""What a run records so that a report can group it with others and pair it with its baseline."""

from collections.abc import Iterator

from gipl.files import digest
from gipl.hub.specs import RESULTS_VERSION
from gipl.planning.plan import Plan
from gipl.store.result import Identity

CHOOSE_TRAIN = {"format", "train", "train_images", "version", "holdout", "holdout_seed"}  # of the dataset's settings


def identity_of(plan: Plan) -> Identity:
    task = (plan := plan.undecided or plan).task
    return Identity(
        dataset=task.name,
        scored=task.scored_content,
        scored_split=task.scored_name,
        scored_images=len(task.scored.images),
        max_detections=task.max_detections,
        inputs=dict(_inputs(plan)),
        model=plan.own_score_key,
        baseline=plan.plain_key,
        before={name: plan.score_key(stage) for name, stage in plan.baselines.items()},
    )


def _inputs(plan: Plan) -> Iterator[tuple[str, str]]:
    task, config, dataset = plan.task, plan.config, plan.config.dataset
    yield "code: gipl", str(RESULTS_VERSION)
    for key, component in config.components.items():
        if component.source and not key.startswith("loggers."):
            yield f"code: {component.target}", component.source
    yield f"weights: {plan.weights[0]}", plan.setup.weights
    if plan.setup.start:
        yield f"earlier model: {config.init_from}", plan.setup.start
    if plan.refinement:
        yield from zip((f"weights: {name}" for name in plan.refine_weights), plan.refinement.weights, strict=True)
    if dataset.prompts_file and (prompts := plan.setup.model.prompts):
        yield (
            f"prompts: {digest([task.name, dataset.prompts_file, dataset.prompts, config.detector.prompt])}",
            digest(prompts),
        )
    chosen = [task.name, dataset.model_dump(include=CHOOSE_TRAIN)]
    for kind, content in task.sources.items():
        place = dataset.unlabelled if kind == "pool" else task.support.file.name
        yield f"{kind}: {digest([chosen, place])}", content
    if task.sources:  # those digests hold only the images' sizes, and this one the bytes of the images that were drawn
        drawn = digest([task.name, [image.name for image in task.support.images]])
        yield f"train data: {drawn}", digest([task.digests[image.path] for image in task.support.images])
    if task.selection:
        drawn = digest([task.name, [image.name for image in task.selection]])
        yield f"selection images: {drawn}", task.content(task.selection)
    if plan.generative:
        asked = digest([plan.generated.asked, config.generator.folder])
        yield f"generated images: {asked}", plan.generative.generation.images
