"""CARPK: a text file for each image, with two corners of each car."""

from pathlib import Path

from gipl.data.formats.lines import numbers, parse_lines
from gipl.data.formats.membership import image_sets
from gipl.data.formats.per_image import Format, Labels, Object, label_files, read_per_image
from gipl.data.formats.source import Source
from gipl.data.records import Dataset
from gipl.data.tree import Tree


def read(source: Source) -> Dataset:
    # The download holds a second dataset, PUCPR+, beside it.
    kits = {folder for path in source.tree.files for folder in path.parents if folder.name == "CARPK_devkit"}
    if len(kits) == 1 and not source.parts[0].split:
        source = source.within(Tree(kits.pop()))
    return read_per_image(source, Format(label_files, parse, lambda _: ["car"], image_sets))


def parse(path: Path) -> Labels:
    def line(text: str) -> Object:
        values = numbers(text.split())
        if values[4:] not in ([], [1]) or len(values) < 4:
            raise ValueError(f"{text[:80]!r} is not a car's box")
        return Object("car", (values[0], values[1], values[2], values[3]))

    return Labels(parse_lines(path, line, "x1 y1 x2 y2 1, in pixels"))
