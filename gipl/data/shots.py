"""Drawing the support set: the few labelled images that a run may learn from."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import PureWindowsPath

from gipl.data.records import Box, Images


def draw_shots(images: Images, classes: Sequence[str], shots: int, seed: int, all_boxes: bool) -> Images:
    """`shots` images per class, with one box of that class each or, for the same images, with all their boxes.

    The classes take turns, each drawing from its own seeded order, so a smaller draw is the start of a larger one.
    A class takes an image that another class has only when it has no other left.
    """
    queues: dict[int, list[int]] = {label: [] for label in sorted(range(len(classes)), key=classes.__getitem__)}
    lots = [
        (random_key(seed, classes[label], image.name), index, label)
        for index, image in enumerate(images)
        for label in {box.label for box in image.objects}
    ]
    for _, index, label in sorted(lots):
        queues[label].append(index)

    drawn: dict[int, set[Box]] = {}
    for _ in range(min(shots, len(images))):
        for label, queue in queues.items():
            if queue:
                index = next((index for index in queue if index not in drawn), queue[0])
                queue.remove(index)
                options = [box for box in images[index].objects if box.label == label]
                rng = _rng_for(seed, f"box {classes[label]}", images[index].name)
                drawn.setdefault(index, set()).add(rng.choice(options))
    return tuple(
        replace(image, boxes=tuple(box for box in image.boxes if all_boxes or box.ignore or box in drawn[index]))
        for index, image in enumerate(images)
        if index in drawn
    )


def spread_over_classes(images: Images, limit: int, seed: int) -> Images:
    """Up to `limit` of the labelled images, chosen by the classes in turn. Each class gets one, whatever the limit."""
    turns, taken = {}, Counter[int]()
    for index in random.Random(seed).sample(range(len(images)), len(images)):
        if labels := {box.label for box in images[index].objects}:
            turns[index] = min(taken[label] for label in labels)
            taken.update(labels)
    order = sorted(turns, key=turns.__getitem__)
    return tuple(images[index] for index in order[: max(limit, list(turns.values()).count(0))])


@lru_cache(2**16)  # the runs of a sweep ask for the same ones
def random_key(seed: int, purpose: str, name: str) -> float:
    """A sort key that shuffles images, from an image's name."""
    return _rng_for(seed, purpose, name).random()


def _rng_for(seed: int, purpose: str, name: str) -> random.Random:
    """Seeded by the file's name, so that ids, folders and the other images leave the draw as it is."""
    return random.Random(ascii((seed, purpose, PureWindowsPath(name).stem)))
