"""Making a run's generated images. Paid ones are bought before any run starts, and the run makes the others."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from gipl.data.records import Images, checked_boxes
from gipl.data.task import Task
from gipl.errors import UserError
from gipl.execution.tiles import prepare_tiles
from gipl.files import atomic_write, file_digest, remove_drafts
from gipl.generate.base import Generator, NoImage
from gipl.generate.requests import GeneratorSpec
from gipl.planning.plan import Plan
from gipl.store.generated import GenerationRequest
from gipl.store.locks import lock_for
from gipl.terminal import counted, say, track


def _generator(spec: GeneratorSpec) -> Generator:
    return spec.component.build(Generator, **spec.arguments)


def _open_requests(plans: Sequence[Plan]) -> list[tuple[GenerationRequest, GeneratorSpec, Plan]]:
    """Each image that is still to be made, once, with a run that wants it."""
    wanted = {
        request.path: (request, plan.generated.generator, plan)
        for plan in plans
        if plan.generated.generator and plan.needs_images
        for request in plan.generated.requests
    }
    return [(request, spec, plan) for request, spec, plan in wanted.values() if request.is_open]


def check_cost(plans: Sequence[Plan]) -> None:
    """Say what the whole command would upload and buy, and refuse if that is over its cap."""
    paid = [(request, spec) for request, spec, _ in _open_requests(plans) if spec.costs_money]
    if not (to_buy := [request for request, _ in paid if not request.record.link]):
        return
    uploads = counted(len({request.source.path for request in to_buy}), "support image")
    hosts = " and ".join(dict.fromkeys(spec.host for _, spec in paid))
    cost = f"This command uploads {uploads} to {hosts}, and buys {counted(len(to_buy), 'image')}."
    specs = (plan.generated.generator for plan in plans)
    if len(to_buy) > (cap := min(spec.arguments["max_images"] for spec in specs if spec and spec.costs_money)):
        raise UserError(f"{cost} That is over generator.max_images={cap}. Raise it, or lower generator.per_image.")
    say(cost, "bold")


def prepare_generators(plans: Sequence[Plan]) -> None:
    """Prepare every generator, and buy the paid images. Only one process can hold a whole sweep to its cap."""
    requests = _open_requests(plans)
    generators: dict[str, Any] = {repr(spec): _generator(spec) for spec in {id(s): s for _, s, _ in requests}.values()}
    for generator in generators.values():
        generator.prepare()
    charged, paid = 0, [(request, spec, plan) for request, spec, plan in requests if spec.costs_money]
    for request, spec, plan in track(paid, "Buying images") if paid else ():
        if not request.source.path.is_file():
            prepare_tiles(plan.task, plan.stages, plan.store)
        generator = generators[repr(spec)]
        generator.charged = charged
        _fill(request, generator, plan.task)
        charged = generator.charged


def generated_images(plan: Plan) -> Images:
    generated = plan.generated
    if generated.generator and (requests := [request for request, _, _ in _open_requests([plan])]):
        if generated.generator.costs_money:
            raise UserError(
                f"Images that were bought for this run have gone from {requests[0].path.parent}. Run it again."
            )
        generator = _generator(generated.generator)
        for request in track(requests, "Generating images"):
            _fill(request, generator, plan.task)
    images = generated.images() if plan.needs_images else ()
    plan.task.fingerprints.check(images)
    if plan.needs_images and generated.requests and not images:
        reasons = "; ".join(f"{count}: {why}" for why, count in Counter(generated.gaps()).items())
        raise UserError(
            f"There is no generated image ({reasons}), so this would be a plain fine-tune. To have one made again, "
            f"delete its .json file in {generated.requests[0].path.parent}."
        )
    return images


def _fill(request: GenerationRequest, generator: Generator, task: Task) -> None:
    with lock_for(request.path, math.inf):
        if not request.is_open:  # another process was first
            return
        if (
            request.record.link and request.path.is_file()
        ):  # a process was killed between writing the image and its record
            request.update(link=None, digest=file_digest(request.path))
            return
        try:
            picture, made = generator.make(request, task.labelled_tiles)
        except NoImage as reason:
            request.update(link=None, problem=str(reason))
            return
        boxes = tuple(checked_boxes(made, "generated", len(task.classes), type(generator).__name__))
        with atomic_write(request.path) as draft:
            picture.save(draft, quality=95)
        request.update(link=None, digest=file_digest(request.path), boxes=boxes)
        remove_drafts(request.path, request.path.with_suffix(".json"))
