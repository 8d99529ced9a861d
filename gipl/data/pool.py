"""The pool: images without labels, which the pseudo-label rounds label beside the support set."""

from dataclasses import replace
from pathlib import Path

from gipl.config.schema import Config
from gipl.data.fingerprints import Fingerprints
from gipl.data.image_folders import all_images
from gipl.data.leaks import draw_apart
from gipl.data.records import Dataset, Images, Split
from gipl.errors import UserError
from gipl.terminal import counted


def draw_pool(
    config: Config, offered: Images, support: Split, scored: Split, fingerprints: Fingerprints
) -> tuple[Images, list[str]]:
    """A seeded draw of the pool, and notes on it. No image of the support set or the score is in it."""
    wanted, limit = config.dataset.unlabelled, config.dataset.max_unlabelled
    pool = draw_apart(offered, limit, config.seed, "pool", support, scored, fingerprints)
    if not pool and any(image.complete is None and not image.objects for image in support.images):
        return (), []  # those that turn out not to be background make the pool
    if not pool:
        raise UserError(
            f"dataset.unlabelled={wanted} has no image besides those that are trained or scored on, and their "
            "near-duplicates. Give a folder of other images, or remove it."
        )
    reason = (
        "dataset.max_unlabelled"
        if len(pool) == limit
        else "the others are trained or scored on already, or are near-duplicates of scored ones"
    )
    part = f" of {len(offered):,} ({reason})" if len(pool) < len(offered) else ""
    note = f"The rounds also label {counted(len(pool), 'unlabelled image')}{part}."
    return pool, [note]


def pool_on_offer(config: Config, dataset: Dataset, support: Split) -> tuple[Images, list[str]]:
    """The images that the pool may be drawn from, and notes on the files beside them."""
    wanted, output = str(config.dataset.unlabelled), config.output
    notes: list[str] = []
    if wanted == "rest":
        images = dataset.splits["train"].images if "train" in dataset.splits else ()
    elif (folder := dataset.root / Path(wanted).expanduser()).is_dir():
        found, _, notes, _ = all_images(folder, output)
        images = tuple(replace(image, name=f"{folder.name}/{image.name}") for image in found)
    else:
        raise UserError(
            f"dataset.unlabelled names {folder}, which is not a folder. Give one from dataset.root, or rest."
        )
    # They are exported in one file with the support images, whose ids may come from another.
    last = max((int(image.id) for image in support.images if str(image.id).isdecimal()), default=0)
    return tuple(
        replace(image, id=last + number, boxes=(), complete=False) for number, image in enumerate(images, start=1)
    ), notes
