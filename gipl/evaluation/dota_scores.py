"""DOTA's own score, which is Pascal VOC 2007's, and the files for its Task 2 server."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from gipl.data.records import Images
from gipl.files import atomic_write, slug

MATCH = 0.5
RECALLS = np.arange(0, 1.1, 0.1)  # made as the official scorer makes them: the fourth is just over 0.3


def voc07_scores(truth: Images, found: Images, classes: int) -> list[float | None]:
    """Each class's 11-point AP in percent, or None where it has no object that counts."""
    outcomes: dict[int, list[tuple[float, bool]]] = defaultdict(list)
    for image, predicted in zip(truth, found, strict=True):
        for label in {box.label for box in predicted.boxes}:
            targets = [box for box in image.boxes if box.label == label]
            corners, taken = np.array([box.xyxy for box in targets]).reshape(-1, 4), set()
            for box in sorted((b for b in predicted.boxes if b.label == label), key=lambda b: -(b.score or 0)):
                overlaps = _overlaps(np.array(box.xyxy), corners)
                best = int(overlaps.argmax()) if (overlaps > MATCH).any() else None
                if best is None or not targets[best].ignore:  # finding a difficult object is neither right nor wrong
                    outcomes[label].append((box.score or 0, best is not None and best not in taken))
                    taken.add(best)
    counts = np.bincount([box.label for image in truth for box in image.objects], minlength=classes)
    return [_average(outcomes[label], count) if count else None for label, count in enumerate(counts.tolist())]


def _overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """IoU where a box includes its last row and column of pixels."""
    common = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]) + 1).clip(min=0).prod(axis=1)
    return common / ((box[2:] - box[:2] + 1).prod() + (others[:, 2:] - others[:, :2] + 1).prod(axis=1) - common)


def _average(outcomes: list[tuple[float, bool]], objects: int) -> float:
    hits = np.cumsum([hit for _, hit in sorted(outcomes, key=lambda outcome: -outcome[0])])
    precision = hits / np.arange(1, len(hits) + 1)
    return 100 * float(np.mean([precision[hits / objects >= recall].max(initial=0) for recall in RECALLS]))


def write_task2(folder: Path, found: Images, classes: Sequence[str]) -> None:
    lines: dict[str, list[str]] = {slug(name): [] for name in classes}
    for image in found:
        for box in image.boxes:
            values = " ".join(f"{value:.2f}" for value in box.xyxy)
            lines[slug(classes[box.label])].append(f"{PureWindowsPath(image.name).stem} {box.score} {values}\n")
    for name, own in lines.items():
        with atomic_write(folder / f"Task2_{name}.txt") as draft:
            draft.write_text("".join(own), "utf-8", errors="backslashreplace")
