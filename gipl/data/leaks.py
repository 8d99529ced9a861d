"""Keeping what a run learns from apart from what it is scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

from cachetools import LRUCache, cached

from gipl.data.duplicates import duplicate_groups
from gipl.data.export import xywh
from gipl.data.fingerprints import Fingerprint, Fingerprints
from gipl.data.records import Dataset, Image, Images, Split
from gipl.data.shots import random_key
from gipl.errors import UserError, listing
from gipl.files import read_json
from gipl.terminal import counted

MIN_BATCH = 100  # of the candidates that are compared with the scored images at a time


class Leak(UserError):
    """A run would be scored on an image that it learns from."""


def check_apart(support: Split, scored: Split, scored_name: str, fingerprints: Fingerprints) -> None:
    """Refuse a scored image that has the very pixels of a support image."""
    learned = {one.pixels: path for path, one in fingerprints.of(support.images).items()}
    if pairs := [
        f"{learned[one.pixels]} and {path}"
        for path, one in fingerprints.of(scored.images).items()
        if one.pixels in learned
    ]:
        raise Leak(
            f"The same image is in the support set and in the {scored_name} split, which would inflate the score. "
            f"Take it out of {support.file} or {scored.file}:{listing(pairs)}"
        )


@cached(LRUCache(8), key=lambda fingerprints: frozenset((path, one.pixels) for path, one in fingerprints.items()))
def _groups(fingerprints: Mapping[Path, Fingerprint]) -> dict[Path, int]:
    """The runs of a sweep compare the same splits again and again."""
    return duplicate_groups(fingerprints)


def near_duplicates(images: Sequence[Image], others: Sequence[Image], fingerprints: Fingerprints) -> dict[Path, Path]:
    """For each of `images` that is a copy or near-duplicate of some of `others`, one of those."""
    if not images or not others:
        return {}
    groups = _groups(fingerprints.of([*others, *images]))
    known = {groups[image.path]: image.path for image in others if image.path in groups}
    return {image.path: known[groups[image.path]] for image in images if groups.get(image.path) in known}


def shared_with_train(dataset: Dataset, fingerprints: Fingerprints) -> tuple[dict[str, int], list[str]]:
    """For each labelled held-out split, how many of its images have a near-duplicate that could be learned from."""
    held_out = {name: split for name, split in dataset.splits.items() if name in ("val", "test")}
    learned = [
        image
        for name, split in dataset.splits.items()
        if name not in held_out
        for image in split.images
        if image.objects
    ]
    counts, notes = {}, []
    for name, split in held_out.items():
        if split.labelled:
            counts[name] = len(found := near_duplicates(split.images, learned, fingerprints))
            if found:
                notes.append(
                    f"Train has near-duplicates of {len(found):,} of {counted(len(split.images), name + ' image')}, "
                    f"which flatters their score. For example, {min(found)} is like {found[min(found)]}."
                )
    return counts, notes


def draw_apart(
    offered: Sequence[Image],
    limit: int,
    seed: int,
    purpose: str,
    support: Split,
    scored: Split,
    fingerprints: Fingerprints,
) -> Images:
    """A seeded draw of distinct images. None is in the support set, or even a near-duplicate of a scored image.

    Labelled images have all been decoded already. Of unlabelled ones, only as many are as the draw needs.
    """
    queue = sorted(offered, key=lambda image: random_key(seed, purpose, image.name))
    taken = {one.pixels for one in fingerprints.of(support.images).values()}
    drawn: list[Image] = []
    size = max(limit, MIN_BATCH, len(queue) if all(image.objects for image in queue) else 0)
    for start in range(0, len(queue), size):
        batch = queue[start : start + size]
        leaks, found = (
            near_duplicates(batch, scored.images if scored.labelled else (), fingerprints),
            fingerprints.of(batch),
        )
        for image in batch:
            pixels = found[image.path].pixels if image.path in found else str(image.path)  # if it is undecodable
            if len(drawn) < limit and image.path not in leaks and pixels not in taken:
                taken.add(pixels)
                drawn.append(image)
        if len(drawn) == limit:
            break
    return tuple(sorted(drawn, key=lambda image: image.name))


def read_support(run: Path) -> dict[tuple[str, int, int], list[dict[str, Any]]]:
    """A finished run's support images, by `known_as`, each with its COCO annotations, which also get a `class` name."""
    if not (path := run / "support.json").exists():  # a model can be copied without it
        return {}
    support = read_json(path)
    names = {category["id"]: category["name"] for category in support["categories"]}
    files = {one["id"]: (Path(one["file_name"]).stem, one["width"], one["height"]) for one in support["images"]}
    boxes: dict[tuple[str, int, int], list[dict[str, Any]]] = {file: [] for file in files.values()}
    for box in support["annotations"]:
        boxes[files[box["image_id"]]].append({**box, "class": names[box["category_id"]]})
    return boxes


def known_as(image: Image) -> tuple[str, int, int]:
    """The file's name without its suffix, and its size, which stay the same when it is moved or converted."""
    return Path(image.name).stem, image.width, image.height


def split_by_training(images: Images, run: Path) -> tuple[Images, Images]:
    """The images that a finished run has not trained on, and those that it has.

    A support image is known by its file's name, its size and a given box, or by having none.
    """
    support = read_support(run)
    given = {(file, *map(round, box["bbox"])) for file, boxes in support.items() for box in boxes}

    def is_new(image: Image) -> bool:
        file = known_as(image)
        if not image.boxes:
            return support.get(file) != []
        return given.isdisjoint((file, *map(round, xywh(box))) for box in image.boxes)

    return tuple(filter(is_new, images)), tuple(filterfalse(is_new, images))


def rest_apart(rest: Split, support: Split, fingerprints: Fingerprints) -> tuple[Split, list[str]]:
    """The train images outside the support set, without its near-duplicates, and a note on those."""
    leaks = near_duplicates(rest.images, support.images, fingerprints)
    if len(leaks) == len(rest.images):
        raise Leak("eval.split=rest has only near-duplicates of the support images. Score on another split.")
    note = f"Left out of rest, as near-duplicates of support images: {counted(len(leaks), 'image')}."
    return replace(rest, images=tuple(i for i in rest.images if i.path not in leaks)), [note] if leaks else []
