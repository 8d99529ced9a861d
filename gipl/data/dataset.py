"""From a dataset's settings to its clean records. `gipl check` and training both read through here."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from gipl.config.schema import Config, DatasetConfig
from gipl.data.classes import without_placeholders
from gipl.data.clean import clean
from gipl.data.completeness import with_completeness
from gipl.data.demo import demo_root
from gipl.data.download.manifest import downloadable
from gipl.data.finder import Finder
from gipl.data.fingerprints import Fingerprints
from gipl.data.formats import carpk, coco, cvat, dior, dota, labelme, voc, yolo
from gipl.data.formats.guess import ARCHIVES, guess_format, in_another_format, unpack_first, unread_format
from gipl.data.formats.source import Part, Source
from gipl.data.holdout import hold_out
from gipl.data.model_labels import with_model_labels
from gipl.data.records import Dataset, squashed
from gipl.data.splits import SPLITS
from gipl.data.tree import Tree
from gipl.errors import UserError, listing, raise_faults
from gipl.garbage import paused_gc
from gipl.terminal import command, counted

READERS: dict[str, Callable[[Source], Dataset]] = {
    "demo": coco.read,
    "coco": coco.read,
    "yolo": yolo.read,
    "voc": voc.read,
    "labelme": labelme.read,
    "cvat": cvat.read,
    "dota": dota.read,
    "dior": dior.read,
    "carpk": carpk.read,
}
REPACKED = ("dota", "dior", "carpk")  # these often come as COCO


def check_presets(configs: Iterable[Config]) -> None:
    """Refuse a command whose presets' folders are missing, and say how to get them all."""
    presets = {config.dataset.root: config.dataset for config in configs if config.dataset.source}
    missing = {root: dataset for dataset in presets.values() if not (root := _root(dataset)).is_dir()}
    by_folder, remedies = defaultdict[Path, list[str]](list), []
    for root, dataset in missing.items():
        if dataset.name == root.name and dataset.name in downloadable():
            by_folder[root.parent].append(dataset.name)
        else:
            remedies.append(_expected(dataset))
    for folder, names in by_folder.items():
        typed = command("gipl", "download", *names, *[f"data_dir={folder}"] * (folder != Path("data")))
        remedies.insert(0, f"If you have the data elsewhere, set data_dir=DIR. To download it, run:\n  {typed}")
    if missing:
        fault = "which is not a folder" if len(missing) == 1 else "which are not folders"
        raise UserError(f"dataset.root names {', '.join(map(str, missing))}, {fault}. " + "\n".join(remedies))


def _root(dataset: DatasetConfig) -> Path:
    root = yaml.parent if (yaml := _named_yaml(dataset)) else Path(dataset.root or "").expanduser()
    if root.is_file() and root.name.lower().endswith(ARCHIVES):
        raise UserError(unpack_first(root))
    if dataset.source and not root.exists() and root.parent.is_dir():  # NEU-DET is NEUDET, and ArTaxOr is artaxor
        same = (path for path in root.parent.iterdir() if squashed(path.name) == squashed(root.name))
        return min(same, default=root)
    return root


def dataset_root(config: Config) -> Path:
    output = config.output
    if config.dataset.root is None:
        return demo_root(output)
    check_presets([config])
    if not (root := _root(config.dataset)).is_dir():
        raise UserError(
            f"dataset.root names {root}, which is not a folder. Give the folder that holds the images and their labels."
        )
    if output.resolve().is_relative_to(root.resolve()):
        raise UserError(
            f"output_dir, {output}, lies in the dataset's folder, {root}, where gipl never writes. "
            "Add output_dir=DIR with a folder outside it."
        )
    return root


def _named_yaml(dataset: DatasetConfig) -> Path | None:
    """`dataset.root` may name one of a YOLO folder's YAML files, to choose it."""
    path = Path(dataset.root or "").expanduser()
    return path if dataset.format == "yolo" and path.suffix.lower() in (".yaml", ".yml") and path.is_file() else None


def dataset_name(dataset: DatasetConfig, root: Path) -> str:
    if dataset.source or not dataset.root:
        return dataset.name
    yaml = _named_yaml(dataset)
    return root.resolve().name + (f"-{yaml.stem}" if yaml and yaml.stem != "data" else "")


def dota_version(dataset: DatasetConfig) -> str | None:
    return dataset.version if dataset.format == "dota" else None


def _expected(dataset: DatasetConfig) -> str:
    if not dataset.source:
        return ""
    return (
        f"Get {dataset.name} from {dataset.source}, and unpack it there or set dataset.root. "
        f"It should hold:{listing(dataset.layout)}"
    )


def completeness_setting(config: Config) -> str | None:
    """The few-shot protocols say themselves which boxes an image has."""
    return config.dataset.complete if config.shots == "all" else None


def read_dataset(
    dataset: DatasetConfig,
    root: Path,
    shots: str | None,
    fingerprints: Fingerprints | None = None,
    complete: str | None = None,
) -> Dataset:
    """Files that are missing or broken end up in its `faults`. `shots` is a pattern for the K_shot files to read.

    `complete` is what `completeness_setting` gives.
    """
    with paused_gc():
        source = _source(dataset, root, shots)
        found = without_placeholders(_parse(dataset, source), source.notes)
        # A list of unlabelled images may name no categories, and its predictions still need ids.
        ids = next((split.category_ids for split in found.splits.values() if split.category_ids), {})
        splits = {
            name: clean(replace(split, category_ids=split.category_ids or ids), source.faults)
            for name, split in found.splits.items()
        }
    repairs = [
        f"{name}: {counted(count, 'box')} {repair}."
        for name, split in splits.items()
        for repair, count in split.repairs.items()
    ]
    faults = tuple({str(fault): fault for fault in source.faults}.values())
    found = replace(found, splits=splits, notes=(*source.notes, *repairs), faults=faults)
    if faults:
        return found
    found = with_completeness(with_model_labels(found, dataset.format), complete)
    if dataset.holdout:
        return hold_out(found, dataset.holdout, dataset.holdout_seed, fingerprints or Fingerprints(), bool(complete))
    return found


def _source(dataset: DatasetConfig, root: Path, shots: str | None) -> Source:
    @cache
    def tree(path: Path) -> Tree:
        return Tree(path)

    @cache
    def finder(path: Path) -> Finder:
        return Finder(tree(path))

    def place(key: str) -> Path | None:
        if (written := getattr(dataset, key)) is None:
            return None
        if not (path := root / Path(written).expanduser()).exists():
            raise UserError(f"dataset.{key} names {path}, which does not exist. Give a path from dataset.root.")
        return path

    parts = []
    for split in SPLITS:
        labels, images = place(split), place(f"{split}_images")
        if labels and labels.suffix.lower() == ".txt" and not finder(images or root).named(labels.stem):
            parts.append(Part(split, tree(root), finder(images or root), image_list=labels))
        elif labels or images:
            parts.append(Part(split, tree(labels) if labels else None, finder(images or root)))
    if dataset.format in ("coco", "cvat") and (listed := [part for part in parts if part.image_list]):
        raise UserError(f"dataset.{listed[0].split} names a text file. Give the split's {dataset.format.upper()} file.")
    if parts and not any(part.labels for part in parts):
        raise UserError(f"dataset.{parts[0].split}_images is set, but no labels are. Add dataset.train=LABELS.")
    return Source(
        tree(root), parts or [Part(None, tree(root), finder(root))], shots, dota_version(dataset), _named_yaml(dataset)
    )


def _parse(dataset: DatasetConfig, source: Source) -> Dataset:
    root, reader = source.tree.root, READERS[dataset.format]
    try:
        found = reader(source)
    except UserError as error:
        found = Dataset(root, (), {})
        source.faults.insert(0, error)
    if found.classes and (not source.faults or any(split.labelled for split in found.splits.values())):
        if strays := in_another_format(source, dataset.format):
            remedy = f"Save them as {dataset.format.upper()} too, or move them out of {root}"
            source.faults.append(UserError(f"These images' labels are in another format. {remedy}:{listing(strays)}"))
        return found

    guess = guess_format(source)
    if guess == "coco" and dataset.format in REPACKED:
        source.faults.clear()
        return _parse(dataset.model_copy(update={"format": "coco"}), source)
    if guess and guess != {"dior": "voc", "demo": "coco"}.get(dataset.format, dataset.format):
        remedy = f"dataset.format={guess}" if dataset.source else f"dataset={guess}"
        raise UserError(f"{root} holds {guess.upper()} labels, and not {dataset.format.upper()}. Use {remedy}.")
    if found.classes:
        return found
    if not guess and not found.splits and (unread := unread_format(source)):
        raise UserError(unread)
    raise_faults(source.faults, limit=len(source.faults))
    if found.splits:
        raise UserError(f"The label files in {root} name no class. Label a few objects, or list the classes.")
    remedy = _expected(dataset) or "If they are there, name them: dataset.train=LABELS dataset.train_images=DIR."
    raise UserError(
        f"{root} holds no {dataset.format.upper()} labels that go with its images. It holds:"
        f"{listing(source.tree.contents(), 12)}\n{remedy}"
    )
