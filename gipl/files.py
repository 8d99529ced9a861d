"""Files that are written whole or not at all, and the digests that name them."""

import hashlib
import json
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gipl.errors import UserError


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Yield a path beside `path` at which to write a file or a folder, and move it into place on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        try:
            draft.replace(path)
        except OSError:
            # A folder is named by its content, so one that another process finished first is as good as ours.
            if not (draft.is_dir() and path.is_dir()):
                raise
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    with whole(path) as draft:
        draft.write_text(json.dumps(value, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON in UTF-8: {error}. Export or copy it again.") from error


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: Any) -> str:
    """A short key for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def slug(text: str) -> str:
    """Users' text as one short, harmless part of a file name."""
    return re.sub(r"[^\w-]+", "-", text).strip("-")[:40] or "unnamed"
