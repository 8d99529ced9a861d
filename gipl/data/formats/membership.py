"""Which split each image is in, for the formats that have a label file for each image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from gipl.data.formats.lines import read_lines
from gipl.data.formats.source import Part, Source
from gipl.data.splits import SPLIT_WORDS, split_word
from gipl.errors import UserError, first_few

Lists = Mapping[str, Sequence[Path]]  # the images of each split
Pairs = Mapping[Path, Path]  # from image to label file


def image_sets(part: Part, source: Source) -> Lists:
    """Pascal VOC's ImageSets, or ImageSets/Main: a file of names for each split."""
    files: dict[str, list[Path]] = defaultdict(list)
    for path in source.tree.ending(".txt"):
        in_place = path.parent == source.tree.root or path.parent.name.lower() in ("imagesets", "main")
        if in_place and path.stem.lower() in SPLIT_WORDS and not part.images.named(path.stem):
            files["trainval" if path.stem.lower() == "trainval" else SPLIT_WORDS[path.stem.lower()]].append(path)
    lists: dict[str, list[Path]] = defaultdict(list)
    for split, paths in files.items():
        for path in paths:
            if split != "trainval" or path.parent not in {other.parent for other in files.get("train", ())}:
                lists[split] += listed_images(path, SPLIT_WORDS[split], part, source)
    if both := lists.pop("trainval", None):
        val = set(lists.get("val", ()))
        lists["train"] += [image for image in both if image not in val]
    return lists


def listed_images(path: Path, split: str | None, part: Part, source: Source) -> list[Path]:
    images = []
    with source.noting_faults():
        for name in filter(None, read_lines(path)):
            with source.noting_faults():
                images.append(part.images.find(name, path, split))
    return images


def named_split(part: Part, own: Pairs, every: Pairs, source: Source) -> list[Path]:
    """The images on its list. Without one, its labelled images and the others in a folder that is its alone."""
    if part.image_list:
        return list(dict.fromkeys(listed_images(part.image_list, split_word(part.image_list.stem), part, source)))
    folders = {image.parent for image in own if source.tree.split_of(image) == part.split}
    named = part.images.tree is not source.tree or not part.labels
    images = [image for image in part.images.images if named or image in own or image.parent in folders]
    if part.labels and not own:
        raise UserError(f"No label file in {part.labels.root} is named like an image. Check dataset.{part.split}.")
    if own and any(image in every and image not in own for image in images):
        return list(own)
    return list(dict.fromkeys([*images, *own]))


def found_splits(part: Part, pairs: Pairs, lists: Lists, source: Source) -> dict[str, list[Path]]:
    """The images of each split, with or without labels: those that are listed, and those that their folders place.

    A labelled image that could be meant for training or for scoring is in none.
    """
    tree, finder = source.tree, part.images
    folders, stems = {image.parent for image in pairs}, {image.stem for image in pairs}
    named = {image: tree.split_of(label) or tree.split_of(image) for image, label in pairs.items()}
    labelled, image_folders = set(named.values()), set(map(finder.image_folder, pairs)) - {()}
    listed = {image for images in lists.values() for image in images}
    # For each labelled folder that is no split, the split that a word in its name hints at.
    hints = {
        image.parent: split_word(*tree.folders_of(image), *tree.folders_of(pairs[image]))
        for image, split in named.items()
        if not split and image not in listed
    }
    has_held_out = not {"val", "test"}.isdisjoint([*labelled, *lists, *hints.values()])

    def belongs(image: Path, split: str | None) -> bool:
        if image in pairs or image.parent in folders:
            return True
        if split and split in labelled:
            return finder.image_folder(image) in image_folders
        if split:
            return bool(finder.image_folder(image)) or len(tree.folders_of(image)) == 1
        return bool(finder.image_folder(image)) and image.stem not in stems  # or it is a copy, as a mask is

    def joins_train(image: Path) -> bool:
        """Whether an image that is in no split's folder or list is a train image."""
        if "train" in lists:
            return False
        if "train" not in labelled:
            return True
        return image.parent in hints and (not has_held_out or hints[image.parent] == "train")

    members = defaultdict(list, {split: list(dict.fromkeys(images)) for split, images in lists.items()})
    joined = set[Path]()
    for image in (image for image in dict.fromkeys([*finder.images, *pairs]) if image not in listed):
        split = named.get(image) or tree.split_of(image)
        if belongs(image, split) and (split not in lists if split else joins_train(image)):
            members[split or "train"].append(image)
            joined.update(() if split else [image.parent])
    if doubtful := sorted(f for f in joined & hints.keys() if "train" in labelled or hints[f] in ("val", "test")):
        source.notes.append(
            f"Read as train, since no name plainly says otherwise: {first_few(doubtful)}. "
            "To score on a folder, name the splits in dataset.train and dataset.test."
        )
    return members
