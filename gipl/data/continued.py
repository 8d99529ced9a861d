"""The data of a run that starts from an earlier run's model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gipl.data.leaks import Leak, split_by_training
from gipl.data.pairing import namesakes
from gipl.data.task import Task
from gipl.errors import first_few
from gipl.terminal import counted


def continued(task: Task, run: Path, classes: Sequence[str]) -> Task:
    """The task with the earlier model's other `classes` after its own, and scored on no image that `run` trained on."""
    pairs = namesakes(task.classes, classes)
    inherited = [name for label, name in enumerate(classes) if label not in pairs.values()]
    everything = (*task.classes, *inherited)
    given = {box.label for image in task.support.images for box in image.objects}
    unlabelled = sorted({*pairs, *range(len(task.classes), len(everything))} - given)
    kinds = {
        "Classes that go on from the earlier model": [task.classes[label] for label in pairs if label in given],
        "New classes": [name for label, name in enumerate(task.classes) if label not in pairs],
        "Classes that stay in the model, but have no given box here": [everything[label] for label in unlabelled],
    }
    notes = [f"{kind}: {first_few(names, 30)}." for kind, names in kinds.items() if names]

    scored = task.scored
    if scored.labelled and task.scored_name != "support":
        unseen, seen = split_by_training(scored.images, run)
        if not (scored := replace(scored, images=unseen)).labelled:
            raise Leak(f"{run} was trained on all the labelled {task.scored_name} images. Score on other images.")
        if seen:
            notes.append(f"Not scored, since the earlier model was trained on them: {counted(len(seen), 'image')}.")
    return replace(
        task,
        classes=everything,
        inherited=len(inherited),
        unlabelled_classes=tuple(unlabelled),
        scored=scored,
        notes=(*task.notes, *notes),
    )
