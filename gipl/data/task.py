"""The data of one run: what it may learn from, and what it is scored on."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from gipl.config.schema import Config
from gipl.data.completeness import can_be_judged
from gipl.data.dataset import completeness_setting, dataset_name, dataset_root, dota_version, read_dataset
from gipl.data.fingerprints import Fingerprints, reading_notes
from gipl.data.hidden import Hidden, hidden_boxes
from gipl.data.leaks import check_apart, draw_apart, rest_apart, shared_with_train
from gipl.data.pool import draw_pool, pool_on_offer
from gipl.data.records import Dataset, Image, Images, Split, one_box_each
from gipl.data.scale import choose_tiling
from gipl.data.selection import draw_selection
from gipl.data.shots import draw_shots, random_key
from gipl.data.splits import SPLITS
from gipl.data.tiles import Tile, Tiling, cut, windows
from gipl.errors import UserError, raise_faults
from gipl.files import digest
from gipl.terminal import counted

MIN_CAP = 300
THRESHOLD_IMAGES = 12
MAX_EMPTY = 60  # of the images without a box, a run judges this many
PARTIAL_HOLD_OUT = (
    "There is no score, since the held-out images seem to be only partly labelled, and a model that found the other "
    "objects would score lower for it. If they are complete, add dataset.complete=all."
)
FOR_READING = ("name", "format", "root", "holdout", *SPLITS, *(f"{split}_images" for split in SPLITS))


@dataclass(frozen=True)
class Task:
    name: str
    classes: tuple[str, ...]
    support: Split  # without images for a run that trains nothing
    hidden: Hidden  # the boxes that the draw leaves out of the support images; no stage sees them
    pool: Images  # images without boxes, which the rounds label too
    selection: Images  # labelled images on which the fine-tune chooses its checkpoint
    threshold_images: Images  # where a detector without a second stage chooses its default threshold; none is scored
    scored: Split  # the images to predict on; there is a score only where they have labels
    scored_name: str
    max_detections: int
    crowd_cap: int  # the `max_detections` that the most crowded image needs
    tiling: Tiling | None
    tile_store: Path
    digests: dict[Path, str]  # of each image's bytes
    fingerprints: Fingerprints = field(compare=False)
    near_duplicates: dict[str, int]  # for each held-out split, how many of its images have one in train
    sources: dict[str, str]  # a digest of all that the support set, and the pool, are drawn from
    notes: tuple[str, ...]  # what the user should know about this data
    train: Images = field(default=(), compare=False)  # all of them, where `dataset.complete` applies
    # Under `init_from`: how many of the last classes only the earlier model has, and its classes without a given box.
    inherited: int = 0
    unlabelled_classes: tuple[int, ...] = ()

    @property
    def dataset_classes(self) -> tuple[str, ...]:
        return self.classes[: len(self.classes) - self.inherited]

    @property
    def is_undecided(self) -> bool:
        """Whether the run is to judge if some of the support images are complete."""
        return any(image.complete is None for image in self.support.images)

    @property
    def wants_estimate(self) -> bool:
        """Whether it has no score, but images that may be complete, and so could be cross-validated."""
        return not self.scored.labelled and any(image.complete is not False for image in self.support.images)

    @property
    def labelled_in_rounds(self) -> Images:
        return *self.support.images, *self.pool

    @property
    def images(self) -> Images:
        return *self.labelled_in_rounds, *self.selection, *self.scored.images

    @cached_property
    def tiles(self) -> list[list[Tile]]:
        """The tiles of each support image, and then of each pool image. Without tiling, an image is one tile."""
        fingerprints = self.fingerprints.of(self.labelled_in_rounds)
        return [
            cut(image, self.tiling, self.tile_store / fingerprints[image.path].pixels)
            for image in self.labelled_in_rounds
        ]

    @property
    def support_tiles(self) -> Images:
        return tuple(tile.image for tiles in self.tiles[: len(self.support.images)] for tile in tiles)

    @property
    def pool_tiles(self) -> Images:
        return tuple(tile.image for tiles in self.tiles[len(self.support.images) :] for tile in tiles)

    @property
    def labelled_tiles(self) -> Images:
        """The support tiles that hold a given box."""
        return tuple(tile for tile in self.support_tiles if tile.objects)

    @cached_property
    def relative_sides(self) -> np.ndarray:
        """The size of each box, as a share of its image's or tile's. A size is the side of a square of equal area."""
        tile = self.tiling.size**2 if self.tiling else math.inf
        return np.sqrt(
            [
                (right - left) * (bottom - top) / min(tile, image.width * image.height)
                for image in self.images
                for left, top, right, bottom in (box.xyxy for box in image.boxes)
            ]
        )

    @cached_property
    def scored_content(self) -> str:
        return digest([self.dataset_classes, self.content(self.scored.images)])

    def content(self, images: Images) -> str:
        """A digest of bytes and boxes, with no id, name or path.

        Where the reader has to stretch an image or choose among its bands, the pixels that it made count too.
        """
        made = {path: [one.pixels] for path, one in self.fingerprints.of(images).items() if one.is_converted}
        return digest([[self.digests[i.path], i.width, _box_content(i), *made.get(i.path, ())] for i in images])

    @property
    def support_content(self) -> str:
        content, states = self.content(self.support.images), [image.complete for image in self.support.images]
        return content if set(states) <= {False} else digest([content, states])


class Tasks:
    """Loads the tasks of one command. It reads each dataset once, and makes each draw once."""

    def __init__(self) -> None:
        self._datasets: dict[object, Dataset] = {}
        self._fingerprints: dict[str, Fingerprints] = {}
        self._shared: dict[int, tuple[dict[str, int], list[str]]] = {}
        self._sources: dict[int, str] = {}
        self._tasks: dict[object, Task] = {}

    def load(self, config: Config) -> Task:
        settings = config.model_dump_json(include={"dataset", "select", "eval", "shots", "shot", "seed", "output_dir"})
        if (
            key := (settings, config.trains, _has_pool(config), _selects(config), config.detector.image_size)
        ) not in self._tasks:
            self._tasks[key] = self._load(config)
        return self._tasks[key]

    def fingerprints(self, config: Config) -> Fingerprints:
        file = config.output / "stages" / "fingerprints.npz"
        return self._fingerprints.setdefault(config.output_dir, Fingerprints(file))

    def dataset(self, config: Config, shots: str | None) -> Dataset:
        """`shots` is a pattern for the K_shot files to read."""
        root, settings = dataset_root(config), config.dataset
        key = (
            root,
            *(getattr(settings, name) for name in FOR_READING),
            dota_version(settings),
            settings.holdout and settings.holdout_seed,
            complete := completeness_setting(config),
        )
        if (key, shots) not in self._datasets:
            dataset = self._datasets[key, shots] = read_dataset(
                settings, root, shots, self.fingerprints(config), complete
            )
            if dataset.splits.keys() <= set(SPLITS):  # no K_shot file was found, so a run need not read it again
                self._datasets.setdefault((key, None), dataset)
        return self._datasets[key, shots]

    def _load(self, config: Config) -> Task:
        settings, fingerprints = config.dataset, self.fingerprints(config)
        dataset = self.dataset(config, _shot_file(config))
        raise_faults(dataset.faults)

        support = _support(dataset, config) if config.trains else None
        scored_name, scored = _scored(dataset, support, config.eval.split)
        if id(dataset) not in self._shared:
            self._shared[id(dataset)] = shared_with_train(dataset, fingerprints)
        shared, shared_notes = self._shared[id(dataset)]
        offered, pool, selection, drawn = Images(), Images(), Images(), list[str]()
        if support and config.shots == "all":
            support = _with_undecided(support, dataset.splits["train"], scored, config, fingerprints)
            is_in_doubt = scored_name == "val" and any(image.complete is None for image in scored.images)
            if is_in_doubt and not can_be_judged(support.images) and one_box_each((*support.images, *scored.images)):
                scored, drawn = without_labels(scored), [PARTIAL_HOLD_OUT]
        if support and scored_name == "rest":
            scored, drawn = rest_apart(scored, support, fingerprints)
        if support and _has_pool(config):
            offered, passed_over = pool_on_offer(config, dataset, support)
            pool, notes = draw_pool(config, offered, support, scored, fingerprints)
            drawn += [*notes, *passed_over]
        if support and _selects(config):
            selection, notes = draw_selection(config, dataset, support, scored, fingerprints)
            drawn += notes
        support, crowd_cap = support or replace(scored, images=()), crowd_cap_of(dataset)
        used = (*support.images, *pool, *selection, *scored.images)
        task = Task(
            name=dataset_name(settings, dataset.root),
            classes=dataset.classes,
            support=support,
            hidden=hidden_boxes(support.images, dataset.splits.get("train")),
            pool=pool,
            selection=selection,
            threshold_images=_threshold_images(dataset, support, scored_name),
            scored=scored,
            scored_name=scored_name,
            max_detections=crowd_cap if config.eval.max_detections == "auto" else config.eval.max_detections,
            crowd_cap=crowd_cap,
            tiling=choose_tiling(config, support.images),
            tile_store=config.output / "stages" / "tiles",
            digests={path: one.file for path, one in fingerprints.of(used).items()},
            fingerprints=fingerprints,
            near_duplicates=shared,
            sources={
                **({"train data": self._source(dataset, _shot_file(config) or "train")} if config.trains else {}),
                **({"pool": _version(offered)} if offered else {}),
            },
            notes=(),
            train=dataset.splits["train"].images if config.trains and completeness_setting(config) else (),
        )
        fingerprints.check((*task.images, *task.threshold_images))
        if scored_name not in ("support", "train"):
            check_apart(support, scored, scored_name, fingerprints)
        largest = max((*selection, *scored.images), key=lambda image: image.width * image.height)
        windows(largest, task.tiling)  # it refuses too many
        on_reading = (*dataset.notes, *shared_notes, *reading_notes(fingerprints.of(task.images)))
        return replace(task, notes=(*_notes(task, dataset, config), *drawn, *on_reading))

    def _source(self, dataset: Dataset, name: str) -> str:
        if (key := id(dataset.splits[name])) not in self._sources:
            self._sources[key] = _version(dataset.splits[name].images)
        return self._sources[key]


def without_labels(split: Split) -> Split:
    return replace(split, images=tuple(replace(image, boxes=()) for image in split.images))


def _has_pool(config: Config) -> bool:
    return config.has_rounds and bool(config.dataset.unlabelled)


def _with_undecided(support: Split, train: Split, scored: Split, config: Config, fingerprints: Fingerprints) -> Split:
    """The support set with some of the empty images that may be background, if the run can judge those."""
    empty = [image for image in train.images if image.complete is None and not image.boxes]
    if not can_be_judged(support.images):
        return replace(support, images=tuple(replace(image, complete=bool(image.complete)) for image in support.images))
    drawn = draw_apart(empty, MAX_EMPTY, config.seed, "empty", support, scored, fingerprints) if empty else ()
    return replace(support, images=(*support.images, *drawn))


def _selects(config: Config) -> bool:
    return config.fine_tunes and bool(config.select.split)


def _threshold_images(dataset: Dataset, support: Split, scored_name: str) -> Images:
    """Images that the run neither trains on nor scores or, failing those, support images."""
    held_out = {"test", {"rest": "train", "train": "test"}.get(scored_name, scored_name)}  # "train" has no score
    taken = {image.path for image in support.images}
    splits = (dataset.splits[name] for name in ("train", "val") if name in dataset.splits.keys() - held_out)
    offered = [image for split in splits for image in split.images if image.path not in taken]
    offered = offered or [image for image in support.images if image.objects]
    return tuple(heapq.nsmallest(THRESHOLD_IMAGES, offered, lambda image: random_key(0, "threshold", image.name)))


def _version(images: Images) -> str:
    """Sizes stand in for the bytes, since a run reads only the few images that it draws."""
    return digest([[image.name, image.path.stat().st_size, _box_content(image)] for image in images])


def _box_content(image: Image) -> list[object]:
    return [[box.xyxy, box.label, box.ignore] for box in image.boxes]


def _shot_file(config: Config) -> str | None:
    return f"{config.shots}_shot" if config.trains and config.shot == "file" and config.shots != "all" else None


def _support(dataset: Dataset, config: Config) -> Split:
    split = dataset.splits.get(name := _shot_file(config) or "train")
    if split is None and name != "train":
        raise UserError(f"shot=file needs a COCO file {name}.json, which {dataset.root} lacks. Use shot=instance.")
    if split is None:
        raise UserError(
            f"{dataset.root} has no train split, only {', '.join(dataset.splits)}. Name its labels in dataset.train "
            "or, to train on the dataset's K_shot.json, pass shot=file shots=K."
        )
    if not split.labelled:
        raise UserError(f"{split.file} has no box to train on. Label a few objects, or use branch=zero_shot.")
    if config.shots == "all" or config.shot == "file":
        return replace(split, images=tuple(image for image in split.images if image.objects or image.complete))
    return replace(
        split, images=draw_shots(split.images, dataset.classes, config.shots, config.seed, config.shot == "image")
    )


def _scored(dataset: Dataset, support: Split | None, name: str) -> tuple[str, Split]:
    options = {name: split for name, split in dataset.splits.items() if name in ("val", "test")}
    if train := dataset.splits.get("train"):
        taken = {image.path for image in support.images} if support else set()
        options["rest"] = replace(train, images=tuple(image for image in train.images if image.path not in taken))
    if support:
        options["support"] = support
    options = {name: split for name, split in options.items() if split.images}
    if name == "auto":
        if held_out := [name for name in ("test", "val") if name in options]:
            name = max(held_out, key=lambda name: options[name].labelled)
            return name, options[name]
        if train and train.images:
            return "train", without_labels(train)
        if support:
            return "support", without_labels(support)
        raise UserError(f"The label files in {dataset.root} list no images. List them there.")
    if name not in options:
        raise UserError(
            f"eval.split={name} has no images in {dataset.root}. Choose from {', '.join(['auto', *options])}."
        )
    return name, options[name]


def crowd_cap_of(dataset: Dataset) -> int:
    """Room for half as many detections again as the most crowded image has objects."""
    most = max(len(image.objects) for split in dataset.splits.values() for image in split.images)
    return max(MIN_CAP, 100 * math.ceil(1.5 * most / 100))


def _notes(task: Task, dataset: Dataset, config: Config) -> Iterator[str]:
    if config.dataset.format == "demo":
        yield "The demo's data is synthetic, drawn from a seed. Its scores say nothing about real images."
    if not task.scored.labelled:
        yield f"There are no held-out labels, so there is no score, only predictions on the {task.scored_name} images."
    elif task.scored_name == "support":
        yield "The scores are on the support images, which the model trains on. They say nothing about new images."
    elif task.scored_name == "val" and config.eval.split == "auto":
        lack = "The test split has no labels" if "test" in dataset.splits else "There is no test split"
        yield f"{lack}, so the scores are on val. It picks no checkpoint or setting."
    if unlisted := [name for label, name in enumerate(task.classes) if label not in task.scored.category_ids]:
        yield f"{task.scored.file.name} lacks these classes, so predictions.json does too: {', '.join(unlisted)}."
    if not config.trains:
        return

    if task.tiling and config.dataset.tile == "auto":
        yield (
            f"The given boxes are small, so the images are cut into tiles of {task.tiling.size} px. "
            "To choose yourself, set dataset.tile to a size, or to null for whole images, which are quicker."
        )
    counts = Counter(label for image in task.support.images for label in {box.label for box in image.objects})
    wanted = 1 if config.shots == "all" or config.shot == "file" else config.shots
    if short := [f"{name} ({counts[label]})" for label, name in enumerate(task.classes) if counts[label] < wanted]:
        yield f"Too few labelled train images, so these classes use what there is: {', '.join(short)}."
    if config.shots != "all" and config.shot == "instance":
        labelled = {image.id: len(image.objects) for image in dataset.splits["train"].images}
        if left_out := sum(labelled[image.id] - len(image.objects) for image in task.support.images):
            yield f"This draw leaves out {counted(left_out, 'labelled box')} of its images. shot=image keeps them."
