"""Which train images are complete, as far as the settings and the label files say. A run judges the others."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from gipl.data.formats.lines import read_lines
from gipl.data.records import Dataset, Image, Images, tidy
from gipl.errors import UserError, first_few
from gipl.terminal import counted

WORDS = ("auto", "all", "none")
MIN_IMAGES, MIN_BOXES = 3, 10  # with fewer given, there is no evidence to judge by


def with_completeness(dataset: Dataset, setting: str | None) -> Dataset:
    """Set `complete` on the train images, and take out the model's untouched boxes wherever a person gave any.

    `setting` is `dataset.complete`, or None for a few-shot draw, which knows nothing of complete images.
    """
    splits = dict(dataset.splits)
    for name, split in dataset.splits.items():
        images = split.images
        if name == "train" and setting:
            listed = set() if setting in WORDS else _listed(setting, dataset.root, images)
            images = tuple(_decided(image, setting, listed) for image in images)
        splits[name] = replace(split, images=_without_model_labels(images, name == "train"))
    return replace(dataset, splits=splits)


def _decided(image: Image, setting: str, listed: set[Path]) -> Image:
    if image.path in listed:  # the user vouches for it, even if the model drew its boxes
        return replace(image, complete=True, review="listed")
    if setting != "auto":
        return replace(image, complete=setting == "all")
    return replace(image, complete={"verified": True, "corrected": True, "saved": None}.get(image.review, False))


def _without_model_labels(images: Images, is_train: bool) -> Images:
    if not any(image.review == "untouched" for image in images):
        return images
    has_given = any(image.objects for image in images if image.review != "untouched")
    if has_given and not is_train:  # their objects are unknown, and finding them would count as errors
        return tuple(image for image in images if image.review != "untouched")

    def kept(image: Image) -> Image:
        if has_given or not is_train:
            return replace(image, boxes=(), complete=False)
        return replace(image, boxes=tuple(replace(box, source="model") for box in image.boxes))

    return tuple(kept(image) if image.review == "untouched" else image for image in images)


def _listed(setting: str, root: Path, images: Images) -> set[Path]:
    """A line names an image by its path, or by as much of the end of that as is unique. The ending may be left out."""
    file = next((path for path in (root / Path(setting).expanduser(), Path(setting)) if path.is_file()), None)
    if file is None:
        raise UserError(
            f"dataset.complete={setting} is not a file, here or in {root}. Give auto, all, none, or a text file with "
            "the name of one image on each line."
        )
    by_name = defaultdict(set)
    for image in images:
        for name in (image.path.name, image.path.stem, PureWindowsPath(image.name).name):
            by_name[tidy(name)].add(image.path)
    chosen, unknown = set[Path](), []
    for line in filter(None, read_lines(file)):
        *folders, name = PureWindowsPath(tidy(line)).parts or ("",)
        found = by_name[name]
        if len(found) > 1:
            found = {path for path in found if path.absolute().parts[-1 - len(folders) : -1] == tuple(folders)}
        if len(found) == 1:
            chosen |= found
        else:
            unknown.append(line)
    if unknown:
        raise UserError(
            f"{file} has lines that name no train image, or several: {first_few(unknown)}. Write each image's file "
            "name, with its folders where names repeat."
        )
    return chosen


def can_be_judged(images: Images) -> bool:
    labelled = [image for image in images if image.objects]
    return len(labelled) >= MIN_IMAGES and sum(len(image.objects) for image in labelled) >= MIN_BOXES


def count_roles(train: Images, support: Images, setting: str | None) -> dict[str, int]:
    """How many train images have each role (complete, partial, background or unlabelled), with its reason."""
    taken = {image.path: image for image in support}
    return dict(
        sorted(Counter(_role(taken.get(image.path, image), image.path in taken, setting) for image in train).items())
    )


def _role(image: Image, is_taken: bool, setting: str | None) -> str:
    if not is_taken:
        reasons = {
            "unlabelled": "they have no label file",
            "untouched": "nobody has touched the boxes that gipl wrote",
            "judged": "they have no box, but may show objects",
        }
        return (
            f"unlabelled, since {reasons.get(image.review, 'they have no box, and nothing says that they are empty')}"
        )
    if image.complete is None:
        return f"{'complete or partial' if image.objects else 'background or unlabelled'}, which the run will judge"
    kind = "partial" if not image.complete else "complete" if image.objects else "background"
    if image.review == "untouched":
        return f"{kind} and model-labelled, since no image has a box that a person gave"
    if setting != "auto":
        return f"{kind}, by dataset.complete"
    reasons = {
        "verified": "the labelling tool marks them as verified",
        "corrected": "somebody has corrected the boxes that gipl wrote",
        "judged": "little else in them looks like the given boxes"
        if image.complete
        else "more in them looks like the given boxes",
    }
    return f"{kind}, since {reasons.get(image.review, 'too few boxes are given to tell')}"


def describe_roles(counts: dict[str, int]) -> Iterator[str]:
    return (f"{counted(count, 'train image')}: {role}." for role, count in counts.items())
