"""The worst images, with their true, false and missed boxes told apart."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gipl.data.pictures import save_sheet
from gipl.evaluation.analysis import Outcome

COLOURS = {"true": (0, 230, 120), "false": (255, 60, 200), "missed": (255, 225, 0)}  # they differ in brightness too


def save_worst(path: Path, worst: Sequence[Outcome], min_score: float) -> None:
    images, captions = [], []
    for one in worst:
        kinds = enumerate((one.true, one.false, one.unfound))
        images.append(replace(one.image, boxes=tuple(replace(box, label=at) for at, own in kinds for box in own)))
        captions.append(f"{one.image.name}: {len(one.true)} true, {len(one.false)} false, {len(one.unfound)} missed")
    title = f"The images with the most mistakes, at a score of {min_score:g} or more"
    save_sheet(path, tuple(images), list(COLOURS), title, False, captions, list(COLOURS.values()).__getitem__)
