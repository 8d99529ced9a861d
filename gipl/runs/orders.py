"""The images that a run wants generated, and the store that keeps each for every run that wants it.

An order's file name is a digest of all that was asked, and a record beside the image says what became of it. So an
image that the user has deleted is known to have been made, and is not made again.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from gipl.config.schema import Config, Frozen
from gipl.data.image_folders import all_images
from gipl.data.images import image_size
from gipl.data.leaks import Leak, near_duplicates
from gipl.data.prompts import class_prompts
from gipl.data.records import Box, Image, Images
from gipl.data.task import Task
from gipl.errors import UserError, listing
from gipl.files import digest, file_digest, read_json, write_json

COMPOSE_VERSION = 2  # raise it when the scenes change
# The name under which the first release bought each snapshot. Its records have no `model`, and serve the snapshot.
ALIASES = {"qwen-image-2.0-pro-2026-03-03": "qwen-image-2.0-pro"}


class Record(Frozen):
    format_version: Literal[1] = 1
    source: str  # the name of the image that it varies
    prompt: str | None
    seed: int
    model: str | None = None  # that it was bought from
    request_id: str | None = None
    link: str | None = None  # to an image that is paid for, until it is saved
    digest: str | None = None  # of the saved file
    boxes: tuple[Box, ...] = ()  # where the generator knows them
    problem: str | None = None  # why there is no image


@dataclass(frozen=True)
class Order:
    path: Path
    source: Image
    prompt: str | None
    seed: int

    @property
    def is_recorded(self) -> bool:
        return self.path.with_suffix(".json").is_file()

    @property
    def record(self) -> Record:
        if not self.is_recorded:
            return Record(source=self.source.name, prompt=self.prompt, seed=self.seed)
        path = self.path.with_suffix(".json")
        try:
            return Record.model_validate(read_json(path))
        except (UserError, ValidationError) as error:
            raise UserError(f"{path} is damaged. Delete it and its image, and that one is made again.") from error

    def note(self, **news: object) -> None:
        write_json(self.path.with_suffix(".json"), self.record.model_copy(update=news).model_dump(mode="json"), 2)

    @property
    def is_open(self) -> bool:
        return not ((record := self.record).digest or record.problem)

    @property
    def users_change(self) -> str | None:
        """What the user has done to the image since it was made."""
        if not (made := self.record.digest):
            return None
        now = file_digest(self.path) if self.path.is_file() else "deleted"
        return None if now == made else now


@dataclass(frozen=True)
class Supply:
    """A run's generated images: orders for a generator, or the user's own."""

    orders: tuple[Order, ...] = ()
    own: Images = ()

    @property
    def asked(self) -> str:
        return digest([[order.path.name for order in self.orders], bool(self.own)])

    @property
    def key(self) -> str:
        """It is the same before and after the images are made."""
        changes = [order.users_change for order in self.orders]
        return digest([self.asked, changes, [file_digest(image.path) for image in self.own]])

    def images(self) -> Images:
        """Those that exist. One that the user has edited has lost its boxes."""
        made = [
            Image(0, order.path.name, order.path, *image_size(order.path), () if order.users_change else record.boxes)
            for order in self.orders
            if (record := order.record).digest and order.path.is_file()
        ]
        return tuple(replace(image, id=number) for number, image in enumerate((*made, *self.own), start=1))

    def gaps(self) -> list[str]:
        """For each order without an image, why."""
        return [order.record.problem or "deleted" for order in self.orders if not order.path.is_file()]


def sources_of(task: Task) -> Images:
    return tuple(tile for tile in task.support_tiles if tile.objects)


def supply_for(config: Config, task: Task) -> Supply:
    generator = config.generator
    if not generator.share:
        return Supply()
    if generator.folder:
        return Supply(own=_own_images(Path(generator.folder).expanduser(), Path(config.output_dir).expanduser(), task))
    sources, store = sources_of(task), Path(generator.store or Path(config.output_dir, "generated")).expanduser()
    contents = list(_contents(task))
    words = class_prompts(task.classes, config.dataset, "{}") if generator.reads_prompts else ()
    scenes = digest([COMPOSE_VERSION, task.content(task.support.images), contents, config.detector.flips, config.seed])

    def order_for(asked: object, source: Image, prompt: str | None) -> Order:
        path = store / generator.name / f"{digest(asked)}.{'png' if words else 'jpg'}"
        return Order(path, source, prompt, int(path.stem, 16) % 2**31)

    orders: dict[Path, Order] = {}
    for source, content in zip(sources, contents, strict=True):
        prompt = _prompt(config, [words[box.label] for box in source.objects]) if words else None
        # What a model makes depends on no seed, draw or detector, so that a whole study can share it.
        steps = generator.steps if generator.name == "diffusers" else None
        how, alias = [generator.size, steps, prompt], ALIASES.get(str(generator.model))
        for number in range(max(generator.per_image, math.ceil(generator.min_images / len(sources)))):
            order = order_for([[generator.model, *how] if words else scenes, content, number], source, prompt)
            if alias and not order.is_recorded:
                earlier = order_for([[alias, *how], content, number], source, prompt)
                order = earlier if earlier.is_recorded and not earlier.record.model else order
            orders[order.path] = order
    return Supply(tuple(orders.values()))


def _contents(task: Task) -> Iterator[object]:
    """What stands for each source in a key: its file's digest or, for a tile, that of its image with its window.

    Bought images are stored under these keys, so their form must never change.
    """
    for image, tiles in zip(task.support.images, task.tiles, strict=False):
        content = task.digests[image.path]
        for tile in (tile.image for tile in tiles if tile.image.objects):
            yield content if tile.path == image.path else [f"{content[:24]}-{image.width}", tile.path.name]


def _prompt(config: Config, classes: list[str]) -> str:
    fillings = {"{classes}": " and ".join(sorted(set(classes))), "{domain}": config.dataset.domain}
    return re.sub("|".join(map(re.escape, fillings)), lambda found: fillings[found[0]], config.generator.prompt)


def _own_images(folder: Path, output: Path, task: Task) -> Images:
    images = all_images(folder, skip=output / "stages").images
    task.fingerprints.check(images)
    held_out = [image for image in (*task.selection, *task.scored.images) if image.objects]
    if leaks := near_duplicates(images, held_out, task.fingerprints):
        raise Leak(
            "generator.folder holds images that the run is scored on, or near-duplicates of them, which would inflate "
            f"the score. Take them out:{listing(list(leaks))}"
        )
    return images
