"""The store of generated images, which keeps each image for every run that asks for it.

An image's file name is a digest of its request, and a record beside it says what became of that request. So an image
that the user has deleted is known to have been made, and is not made again.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from gipl.config.fields import Frozen
from gipl.data.records import Box, Image
from gipl.errors import UserError
from gipl.files import file_digest, read_json, write_json


class Record(Frozen):
    format_version: Literal[1] = 1
    source: str  # the name of the image that it varies
    prompt: str | None
    seed: int
    model: str | None = None  # the model that it was bought from
    request_id: str | None = None
    link: str | None = None  # to an image that is paid for, until it is saved
    digest: str | None = None  # of the saved file
    boxes: tuple[Box, ...] = ()  # where the generator knows them
    problem: str | None = None  # why there is no image


@dataclass(frozen=True)
class GenerationRequest:
    path: Path
    source: Image
    prompt: str | None
    seed: int

    @property
    def is_recorded(self) -> bool:
        return self.path.with_suffix(".json").is_file()

    @property
    def record(self) -> Record:
        if not self.is_recorded:
            return Record(source=self.source.name, prompt=self.prompt, seed=self.seed)
        path = self.path.with_suffix(".json")
        try:
            return Record.model_validate(read_json(path))
        except (UserError, ValidationError) as error:
            raise UserError(f"{path} is damaged. Delete it and its image, and that one is made again.") from error

    def update(self, **fields: object) -> None:
        write_json(self.path.with_suffix(".json"), self.record.model_copy(update=fields).model_dump(mode="json"), 2)

    @property
    def is_open(self) -> bool:
        """Whether the image is still to be made."""
        return not ((record := self.record).digest or record.problem)

    @property
    def users_change(self) -> str | None:
        """What the user has done to the image since it was made."""
        if not (made := self.record.digest):
            return None
        now = file_digest(self.path) if self.path.is_file() else "deleted"
        return None if now == made else now
