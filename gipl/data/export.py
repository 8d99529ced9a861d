"""Records as COCO files again."""

from collections.abc import Mapping, Sequence
from typing import Any

from gipl.data.prediction_folder import SIGNATURE
from gipl.data.records import Box, Id, Images

CategoryIds = Mapping[int, Id]

INFO = {"description": f"{SIGNATURE} Boxes that have a score are model-labelled."}


def xywh(box: Box) -> list[float]:
    left, top, right, bottom = box.xyxy
    return [round(value, 6) for value in (left, top, right - left, bottom - top)]


def coco_results(images: Images, category_ids: CategoryIds) -> list[dict[str, Any]]:
    return [
        {"image_id": image.id, "category_id": category_ids[box.label], "bbox": xywh(box), "score": box.score}
        for image in images
        for box in image.boxes
        if box.label in category_ids
    ]


def coco_file(images: Images, classes: Sequence[str], category_ids: CategoryIds) -> dict[str, Any]:
    """A whole file that a labelling tool can import.

    CVAT takes only whole numbers as ids, and no category 0. The dataset's own ids stay if they are such. Otherwise
    they are numbered from 1, and kept as `original_id`. Doubtful pseudo boxes go under `ignored_regions`, where no tool
    takes them for labels.
    """
    labels = sorted(category_ids)
    image_entries = _importable([image.id for image in images], least=0)
    category_entries = dict(zip(labels, _importable([category_ids[label] for label in labels], least=1), strict=True))
    annotations: list[dict[str, Any]] = []
    doubtful: list[dict[str, Any]] = []
    for image, entry in zip(images, image_entries, strict=True):
        for box in image.boxes:
            entries = doubtful if box.ignore and box.source == "pseudo" else annotations
            bbox = xywh(box)
            entries.append(
                {
                    "id": len(entries) + 1,
                    "image_id": entry["id"],
                    "category_id": category_entries[box.label]["id"],
                    "bbox": bbox,
                    "segmentation": [],
                    "area": round(bbox[2] * bbox[3], 6),
                    "iscrowd": int(box.ignore),
                    "source": box.source,
                    **({} if box.score is None else {"score": box.score}),
                }
            )
    return {
        "info": INFO,
        "images": [
            {**entry, "file_name": image.name, "width": image.width, "height": image.height}
            for image, entry in zip(images, image_entries, strict=True)
        ],
        "categories": [{**entry, "name": classes[label]} for label, entry in category_entries.items()],
        "annotations": annotations,
        **({"ignored_regions": doubtful} if doubtful else {}),
    }


def _importable(ids: Sequence[Id], least: int) -> list[dict[str, Id]]:
    if all(isinstance(id_, int) and least <= id_ < 2**63 for id_ in ids):
        return [{"id": id_} for id_ in ids]
    return [{"id": number, "original_id": id_} for number, id_ in enumerate(ids, start=1)]


def ids_for_all(classes: Sequence[str], category_ids: CategoryIds) -> dict[int, Id]:
    """An id for every class: the split's own, and a new one for each class that the split does not list."""
    highest = max((int(id_) for id_ in category_ids.values() if str(id_).isdecimal()), default=0)
    return {label: category_ids.get(label, highest + 1 + label) for label in range(len(classes))}
