"""Files that are written whole or not at all, and the digests that name them."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from gipl.errors import UserError

_DIGESTS: dict[object, str] = {}


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a path beside `path` at which to write a file or a folder, and move it into place on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{digest(path.name)}-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        try:
            if not draft.is_dir():
                # Without a sync, a power cut could leave an empty file. A link to a read-only file needs no sync.
                with suppress(PermissionError), draft.open("r+b") as file:
                    os.fsync(file.fileno())
            draft.replace(path)
        except OSError:
            # A folder is named by its content, so one that another process finished first is as good as ours.
            if draft.is_file() or not path.is_dir():
                raise
    except OSError as error:
        if isinstance(error, FileNotFoundError) and path.exists() and draft.name in str(error.filename):
            return  # another process finished first, and took our draft for a leftover
        if error.errno and (not error.filename or draft.name in str(error.filename)):
            error.filename = str(path)  # the user knows no draft, and a failed write names no file
        raise
    finally:
        _remove(draft)


def hardlink(source: Path, path: Path) -> None:
    """Give a file that never changes a second name, which takes no room where the disk has hard links."""
    with atomic_write(path) as draft:
        try:
            draft.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, draft)


def remove_drafts(*paths: Path) -> None:
    """Remove what killed processes left of their attempts at these paths."""
    for path in paths:
        for draft in path.parent.glob(f".draft-{digest(path.name)}-*"):
            _remove(draft)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    with atomic_write(path) as draft:
        draft.write_text(json.dumps(value, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON in UTF-8: {error}. Export or copy it again.") from error


def read_yaml(path: Path) -> Any:
    """Only text, lists and maps: a class named `no` or `007` keeps its name, and no tag runs."""
    try:
        return yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{path} is not valid YAML: {cause}. Correct it, and save it in UTF-8.") from error


def file_digest(path: Path) -> str:
    """A file's SHA-256. The file is read again only if it has changed, and only once for all its hard links."""
    stat = path.stat()
    version = (
        stat.st_dev if stat.st_nlink > 1 else path,
        stat.st_ino,
        stat.st_size,
        stat.st_mtime_ns,
        stat.st_ctime_ns,
    )
    if version not in _DIGESTS:
        with path.open("rb") as file:
            _DIGESTS[version] = hashlib.file_digest(file, "sha256").hexdigest()
    return _DIGESTS[version]


def digest(value: Any) -> str:
    """A short key for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def slug(text: str) -> str:
    """Users' text as one short, harmless part of a file name."""
    return re.sub(r"[^\w-]+", "-", text).strip("-")[:40] or "unnamed"
