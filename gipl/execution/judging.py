"""Judging which images are complete, unless an earlier run has, and the plan that follows from that."""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from torch import Tensor
from torchvision.ops import box_iou

from gipl.checksums import write_checksums
from gipl.chunks import chunks
from gipl.data.completeness import describe_roles
from gipl.data.hidden import hidden_boxes
from gipl.data.images import load_image
from gipl.data.records import Images
from gipl.data.shots import spread_over_classes
from gipl.data.task import PARTIAL_HOLD_OUT, without_labels
from gipl.execution.exports import export_labels
from gipl.execution.stages import StageContext, complete, making
from gipl.experiment import experiment
from gipl.files import atomic_write, read_json, remove_drafts, write_json
from gipl.inference.views import Predictor
from gipl.method.judge import Judgement
from gipl.nn.tensors import Candidates
from gipl.planning.plan import Plan
from gipl.refine.completeness import ImageDescriptors, describe_image, judge_completeness
from gipl.refine.encoder import Encoder
from gipl.store.curves import unwatched
from gipl.terminal import say, track
from gipl.training.process_group import ProcessGroup

MAX_LABELLED = 30  # images or tiles that are looked at
EMPTY_AT_A_TIME, MAX_EMPTY_TILES = 20, 150  # more are looked at only while some turn out to be background
CLEARLY_PARTIAL = 0.5  # objects without a box, for each given box, from which a hold-out gives no score


def judged(plan: Plan, stage: Judgement, context: StageContext, processes: ProcessGroup) -> tuple[Plan, StageContext]:
    """The plan and its context, in which every support image is complete or not, and no empty one is left in doubt."""
    task, folder = plan.task, stage.folder_in(context.store)
    if not stage.is_done(context.store):
        complete(stage.parent, context, processes, unwatched)
    with making(stage, context) as is_missing:
        if is_missing:
            verdict = _judge(stage, context, task.support.images)
            with atomic_write(folder) as draft:
                write_json(draft / "stage.json", verdict)
                write_checksums(draft, draft.iterdir())
    remove_drafts(folder)
    verdict = read_json(folder / "stage.json")
    decided = {
        image.path: replace(image, complete=is_complete, review="judged") if image.complete is None else image
        for image, is_complete in zip(task.support.images, verdict["complete"], strict=True)
    }
    support = tuple(image for image in decided.values() if image.objects or image.complete)
    doubtful = tuple(image for image in decided.values() if not (image.objects or image.complete))
    has_rest = plan.config.has_rounds and plan.config.dataset.unlabelled == "rest"
    task = replace(
        task,
        support=replace(task.support, images=support),
        hidden=hidden_boxes(support, None),
        pool=(*task.pool, *doubtful) if has_rest else task.pool,
        train=tuple(decided.get(image.path, image) for image in task.train),
    )
    is_in_doubt = any(image.complete is None for image in task.scored.images) and task.scored_name == "val"
    if is_in_doubt and verdict["missing"] > CLEARLY_PARTIAL:
        say(PARTIAL_HOLD_OUT, "yellow")
        task = replace(task, scored=without_labels(task.scored), notes=(*task.notes, PARTIAL_HOLD_OUT))
    export_labels(plan.folder / "support.json", support, task, "The given boxes")
    # If every image is complete, the run goes on as it would have if it had known that.
    inputs = replace(plan.inputs, is_all_complete=all(image.complete for image in task.labelled_in_rounds))
    decided_plan = replace(plan, task=task, experiment=experiment(plan.config, inputs), undecided=plan)
    for line in describe_roles(dict(sorted(decided_plan.roles.items() - plan.roles.items()))):
        say(line, "yellow")
    say("If that is wrong, set dataset.complete to all, none, or a file that lists the complete images.", "dim")
    return decided_plan, replace(
        context, images=replace(context.images, support=task.support_tiles, pool=task.pool_tiles)
    )


def _judge(stage: Judgement, context: StageContext, support: Images) -> dict[str, Any]:
    seed, runner = stage.parent.setup.seed, context.load(stage.parent.setup, stage.parent)
    predictor, tiles = Predictor(runner), context.images.support
    encoder = stage.encoder and Encoder(context.refine_weights[0], runner.hardware, runner.cache, stage.encoder[1])

    def describe_each(images: Images, title: str) -> list[ImageDescriptors]:
        described = []
        for image in track(images, title):
            found = predictor.candidates(image)
            describe = encoder.describer(load_image(image)) if encoder else partial(_embeddings, found)
            described.append(describe_image(image, found, describe, stage.proposing))
        return described

    undecided, known = (tuple(tile for tile in tiles if bool(tile.complete) == is_known) for is_known in (False, True))
    labelled = spread_over_classes(undecided, MAX_LABELLED, seed)
    labelled += spread_over_classes(known, MAX_LABELLED - len(labelled), seed)
    described = describe_each(labelled, "Comparing the labelled images")
    # Empty images that hide objects would confuse the regression, so they stay in it only if some are background.
    empty = [image.name for image in support if image.complete is None and not image.objects]
    verdict = judge_completeness(described, support, stage.settings, seed)
    tiles_of = Counter(tile.name for tile in tiles)
    for names in chunks(empty, EMPTY_AT_A_TIME):
        totals = accumulate((tiles_of[name] for name in names), initial=len(described) - len(labelled))
        names = names[: sum(total <= MAX_EMPTY_TILES for total in totals) - 1]  # each with all its tiles, or not at all
        if not (own := tuple(tile for tile in tiles if tile.name in names)):
            break
        described += describe_each(own, "Comparing the empty images")
        with_those = judge_completeness(described, support, stage.settings, seed)
        if not any(with_those.complete[name] for name in names):
            break
        verdict = with_those
    return {
        "complete": [verdict.complete.get(i.name, verdict.of_the_rest and bool(i.objects)) for i in support],
        "missing": verdict.missing,
    }


def _embeddings(found: Candidates, boxes: Tensor) -> Tensor:
    """Without a second stage, a box is described by the detector's own embedding of the nearest candidate."""
    return found.embeddings[box_iou(boxes, found.boxes).argmax(dim=1)][:, None]
