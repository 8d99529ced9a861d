"""Reading JSON label files into typed records."""

from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from gipl.data.records import tidy
from gipl.data.tree import within_limit
from gipl.errors import UserError
from gipl.files import read_json

T = TypeVar("T")

LENIENT = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)
Pixels = Annotated[int, BeforeValidator(lambda value: value or 0)]
ClassName = Annotated[str, AfterValidator(tidy), Field(min_length=1)]


def parse_json(path: Path, schema: TypeAdapter[T], name: str, contents: str) -> T:
    """`name` is the format's, and `contents` says what such a file holds."""
    try:
        return schema.validate_python(read_json(within_limit(path)))
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"][:3]).strip(".")
        if not where:
            raise UserError(f"{path} is not a {name} file, with {contents}.") from error
        cause = first["msg"].removeprefix("Value error, ")
        raise UserError(f"{path} is not valid {name} at {where}: {cause}. Correct it there.") from error
