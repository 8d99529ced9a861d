"""The boxes that `gipl predict` has found so far. They wait on disk, so a stopped job resumes."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from gipl.data.records import Box, Images

_LINE = TypeAdapter(tuple[str, tuple[Box, ...]])


class Journal:
    def __init__(self, path: Path, digests: Mapping[Path, str]) -> None:
        """`path` stands for the model and its threshold, and `digests` for the content of each image."""
        self.path, self.digests = path, digests

    def to_do(self, images: Images) -> Images:
        done = {key for key, _ in self._entries()}
        return tuple(image for image in images if self.digests[image.path] not in done)

    def add(self, found: Images) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:  # each entry begins its line, in case the last was cut short
            file.writelines(b"\n" + _LINE.dump_json((self.digests[one.path], one.boxes)) for one in found)

    def found(self, images: Images) -> Images:
        boxes = dict(self._entries())
        return tuple(replace(image, boxes=boxes[self.digests[image.path]]) for image in images)

    def _entries(self) -> Iterator[tuple[str, tuple[Box, ...]]]:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                with suppress(ValidationError):
                    yield _LINE.validate_json(line)
