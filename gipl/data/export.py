"""Records as COCO files again, in the dataset's own ids."""

from collections.abc import Mapping, Sequence
from typing import Any

from gipl.data.records import Box, Id, Images

CategoryIds = Mapping[int, Id]

INFO = {"description": "Written by gipl. Boxes that have a score are model-labelled."}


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

    Doubtful pseudo boxes go under `ignored_regions`, where no tool takes them for labels.
    """
    annotations: list[dict[str, Any]] = []
    doubtful: list[dict[str, Any]] = []
    for image in images:
        for box in image.boxes:
            entries = doubtful if box.ignore and box.source == "pseudo" else annotations
            bbox = xywh(box)
            entries.append(
                {
                    "id": len(entries) + 1,
                    "image_id": image.id,
                    "category_id": category_ids[box.label],
                    "bbox": bbox,
                    "area": round(bbox[2] * bbox[3], 6),
                    "iscrowd": int(box.ignore),
                    "source": box.source,
                    **({} if box.score is None else {"score": box.score}),
                }
            )
    return {
        "info": INFO,
        "images": [{"id": i.id, "file_name": i.name, "width": i.width, "height": i.height} for i in images],
        "categories": [{"id": id_, "name": classes[label]} for label, id_ in sorted(category_ids.items())],
        "annotations": annotations,
        **({"ignored_regions": doubtful} if doubtful else {}),
    }


def ids_for_all(classes: Sequence[str], category_ids: CategoryIds) -> dict[int, Id]:
    """An id for every class: the split's own, and a new one for each class that the split does not list."""
    highest = max((int(id_) for id_ in category_ids.values() if str(id_).isdecimal()), default=0)
    return {label: category_ids.get(label, highest + 1 + label) for label in range(len(classes))}
