"""Which images a run asks its generator for."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gipl.config.component import Component
from gipl.config.method import Scenes
from gipl.config.schema import Config
from gipl.data.image_folders import all_images
from gipl.data.images import image_size
from gipl.data.leaks import Leak, near_duplicates
from gipl.data.prompts import class_prompts
from gipl.data.records import Image, Images
from gipl.data.task import Task
from gipl.errors import listing
from gipl.files import digest, file_digest, slug
from gipl.hub.specs import Compute
from gipl.store.generated import GenerationRequest

COMPOSE_VERSION = 2  # raise it when the scenes change
# The name under which the first release bought each snapshot. Those images are reused for the snapshot.
ALIASES = {"qwen-image-2.0-pro-2026-03-03": "qwen-image-2.0-pro"}


PLUGIN_ARGUMENTS = ("model", "size", "steps", *Scenes.model_fields)
ARGUMENTS = {
    "compose": tuple(Scenes.model_fields),
    "qwen": ("model", "size", "url", "max_images"),
    "diffusers": ("model", "size", "steps"),
    "plugin": PLUGIN_ARGUMENTS,
}


@dataclass(frozen=True)
class GeneratorSpec:
    """The settings that the chosen generator reads."""

    name: str
    kind: str
    component: Component
    arguments: dict[str, Any]  # for its constructor
    per_image: int
    min_images: int
    store: Path
    prompt: tuple[str, str] | None  # the template and the domain

    @property
    def costs_money(self) -> bool:
        return self.kind == "qwen"

    @property
    def host(self) -> str:
        return urlsplit(self.arguments["url"]).netloc


def generator_spec(config: Config) -> GeneratorSpec | Path | None:
    """Where the run's generated images come from: a generator, the user's own folder, or nowhere."""
    if not config.generates or not (settings := config.generator).share:
        return None
    if settings.folder:
        return Path(settings.folder).expanduser()
    arguments = {name: getattr(settings, name) for name in ARGUMENTS[settings.kind]}
    if settings.kind != "qwen":
        arguments |= {"flips": config.detector.flips, "compute": config.train.subset(Compute)}
    return GeneratorSpec(
        name=slug(settings.name) if settings.kind == "plugin" else settings.kind,
        kind=settings.kind,
        component=settings.bare,
        arguments=arguments,
        per_image=settings.per_image,
        min_images=settings.min_images,
        store=Path(settings.store).expanduser() if settings.store else config.output / "generated",
        prompt=None if settings.kind == "compose" else (settings.prompt, config.dataset.domain),
    )


@dataclass(frozen=True)
class GeneratedSet:
    """A run's generated images: requests to a generator, or the user's own."""

    generator: GeneratorSpec | None = None
    requests: tuple[GenerationRequest, ...] = ()
    own: Images = ()

    @property
    def asked(self) -> str:
        return digest([[request.path.name for request in self.requests], bool(self.own)])

    @property
    def key(self) -> str:
        """A digest that is the same before and after the images are made."""
        changes = [request.users_change for request in self.requests]
        return digest([self.asked, changes, [file_digest(image.path) for image in self.own]])

    def images(self) -> Images:
        """The images that exist. An image that the user has edited has no boxes, since they may no longer fit."""
        made = [
            Image(
                0,
                request.path.name,
                request.path,
                *image_size(request.path),
                () if request.users_change else record.boxes,
            )
            for request in self.requests
            if (record := request.record).digest and request.path.is_file()
        ]
        return tuple(replace(image, id=number) for number, image in enumerate((*made, *self.own), start=1))

    def gaps(self) -> list[str]:
        """For each request that has no image, the reason."""
        return [request.record.problem or "deleted" for request in self.requests if not request.path.is_file()]


def generated_set(config: Config, task: Task) -> GeneratedSet:
    spec = generator_spec(config)
    if not isinstance(spec, GeneratorSpec):
        return GeneratedSet(own=_own_images(spec, config.output, task) if spec else ())
    words = class_prompts(task.classes, config.dataset, "{}") if spec.prompt else ()
    return GeneratedSet(spec, tuple({one.path: one for one in _requests(spec, task, words, config.seed)}.values()))


def _requests(spec: GeneratorSpec, task: Task, words: Sequence[str], seed: int) -> Iterator[GenerationRequest]:
    sources, contents, arguments = task.labelled_tiles, list(_contents(task)), spec.arguments
    support = [task.content(task.support.images), contents]

    def asked(prompt: str | None, model: str | None) -> object:
        """All that an image depends on besides its source and its number."""
        if spec.kind == "compose":
            changed = Scenes(**{name: arguments[name] for name in Scenes.model_fields}).for_key()
            return digest([COMPOSE_VERSION, *support, arguments["flips"], seed, *([changed] if changed else [])])
        if spec.kind == "plugin":
            return [spec.component.for_key(), {**arguments, "compute": None}, prompt, support, seed]
        return [model, arguments["size"], arguments.get("steps"), prompt]  # no seed, so a whole study shares it

    for source, content in zip(sources, contents, strict=True):
        prompt = _prompt(*spec.prompt, [words[box.label] for box in source.objects]) if spec.prompt else None
        model = arguments.get("model")
        keys = [asked(prompt, name) for name in (model, ALIASES.get(str(model), model))]
        for number in range(max(spec.per_image, math.ceil(spec.min_images / len(sources)))):
            names = [f"{digest([key, content, number])}.{'png' if prompt else 'jpg'}" for key in keys]
            own, aliased = (
                GenerationRequest(spec.store / spec.name / name, source, prompt, int(name[:-4], 16) % 2**31)
                for name in names
            )
            yield aliased if not own.is_recorded and aliased.is_recorded and not aliased.record.model else own


def _contents(task: Task) -> Iterator[object]:
    """What stands for each source in a key: its file's digest or, for a tile, that of its image with its window.

    Bought images are stored under these keys, so their form must never change.
    """
    for image, tiles in zip(task.support.images, task.tiles, strict=False):
        content = task.digests[image.path]
        for tile in (tile.image for tile in tiles if tile.image.objects):
            yield content if tile.path == image.path else [f"{content[:24]}-{image.width}", tile.path.name]


def _prompt(template: str, domain: str, classes: list[str]) -> str:
    fillings = {"{classes}": " and ".join(sorted(set(classes))), "{domain}": domain}
    return re.sub("|".join(map(re.escape, fillings)), lambda found: fillings[found[0]], template)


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
