"""`checksums.json`: the SHA-256 of the files of a stage or a model, by which damage is found."""

from collections.abc import Iterable
from pathlib import Path

from gipl.errors import UserError
from gipl.files import file_digest, read_json, write_json

CHECKSUMS = "checksums.json"


def write_checksums(folder: Path, files: Iterable[Path]) -> None:
    names = sorted({path.relative_to(folder).as_posix() for path in files} - {CHECKSUMS})
    write_json(folder / CHECKSUMS, {name: file_digest(folder / name) for name in names}, indent=2)


def damaged_files(folder: Path) -> list[Path]:
    """The files that are missing or have changed. Without a readable `checksums.json`, that file is the one."""
    try:
        recorded = read_json(folder / CHECKSUMS)
    except (UserError, FileNotFoundError, NotADirectoryError):
        recorded = None
    if not recorded or not isinstance(recorded, dict):
        return [folder / CHECKSUMS]
    paths = {folder / name: checksum for name, checksum in recorded.items()}
    return [path for path, checksum in paths.items() if not path.is_file() or file_digest(path) != checksum]
