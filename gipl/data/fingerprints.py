"""Decoding each image once, to find the damaged ones and to recognise copies. Large sets are remembered on disk."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image

from gipl.data.images import MAX_PIXELS, load_image, read_header
from gipl.data.records import Image
from gipl.errors import UserError, first_few, raise_faults
from gipl.files import atomic_write, digest, file_digest, remove_drafts
from gipl.terminal import counted, progress

VERSION = 2  # raise it when the image reader or the thumbnail changes
SIDE = 32  # of a thumbnail
STRIP = 512  # rows that are hashed at a time
MAX_THREADS = 8
MIN_BYTES_TO_SAVE = 5_000_000  # bytes of newly decoded files; fewer are as quick to decode again


class Fingerprint(NamedTuple):
    pixels: str  # a digest of the decoded image, which saving it again without loss does not change
    thumbnail: np.ndarray  # grey
    bits: int
    bands: int
    pages: int
    is_converted: bool  # whether gipl's own rules made its 8-bit colours, and not the file's format alone
    file: str  # the SHA-256 of its bytes


ROW = np.dtype(
    [("key", "U16"), ("pixels", "U16"), ("thumbnail", "u1", (SIDE, SIDE))]
    + [(name, "i4") for name in ("bits", "bands", "pages")]
    + [("is_converted", "?"), ("file", "U64")]
)


class Fingerprints:
    """The fingerprints of one command's images. With a `file`, later commands do not decode unchanged images again."""

    def __init__(self, file: Path | None = None) -> None:
        self.file = file
        self._found: dict[Path, Fingerprint] = {}
        self._faults: dict[Path, UserError] = {}

    def of(self, images: Iterable[Image]) -> dict[Path, Fingerprint]:
        """By path, for the images that can be decoded."""
        wanted = {image.path: image for image in images}
        if new := [image for path, image in wanted.items() if path not in self._found and path not in self._faults]:
            self._take(new)
        return {path: self._found[path] for path in wanted if path in self._found}

    def faults(self, images: Iterable[Image]) -> dict[Path, UserError]:
        """By path, for the images that cannot be decoded."""
        self.of(images := list(images))
        return {image.path: self._faults[image.path] for image in images if image.path in self._faults}

    def check(self, images: Iterable[Image]) -> None:
        raise_faults(list(self.faults(images).values()))

    def _take(self, images: list[Image]) -> None:
        stored, keys = self._stored(), {image.path: _key(image) for image in images}
        self._found.update({path: stored[key] for path, key in keys.items() if key in stored})
        new = [image for image in images if image.path not in self._found]
        try:
            for image, outcome in _decoded(new):
                if isinstance(outcome, UserError):
                    self._faults[image.path] = outcome
                else:
                    self._found[image.path] = stored[keys[image.path]] = outcome
        finally:  # a check that is stopped goes on from here
            if sum(image.path.stat().st_size for image in new if image.path in self._found) >= MIN_BYTES_TO_SAVE:
                self._save(stored)

    def _save(self, stored: Mapping[str, Fingerprint]) -> None:
        if self.file:
            with suppress(OSError), atomic_write(self.file) as draft:  # a command does not fail for want of a cache
                np.savez(draft, rows=np.array([(key, *one) for key, one in stored.items()], ROW))
            remove_drafts(self.file)

    def _stored(self) -> dict[str, Fingerprint]:
        if self.file and self.file.is_file():
            with suppress(Exception), np.load(self.file) as archive:  # a damaged one fails its checksum
                return {key: Fingerprint(*values) for key, *values in archive["rows"].tolist()}
        return {}


def _key(image: Image) -> str:
    stat = image.path.stat()
    return digest([VERSION, str(image.path.absolute()), image.width, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])


def _decoded(images: list[Image]) -> Iterator[tuple[Image, Fingerprint | UserError]]:
    if not images:
        return
    largest = max(image.width * image.height for image in images)
    threads = ThreadPoolExecutor(max(1, min(os.cpu_count() or 1, MAX_THREADS, MAX_PIXELS // max(1, largest))))
    try:
        with progress("Checking images", len(images)) as advance:
            for image, outcome in zip(images, threads.map(_fingerprint, images), strict=True):
                yield image, outcome
                advance()
    finally:
        threads.shutdown(cancel_futures=True)  # or Ctrl-C would wait for all of them


def _fingerprint(image: Image) -> Fingerprint | UserError:
    try:
        header, picture = read_header(image.path), load_image(image)
    except UserError as error:
        return UserError(str(error))  # without its traceback, which holds the pixels
    content = hashlib.sha256(str(picture.size).encode())
    for top in range(0, picture.height, STRIP):
        content.update(picture.crop((0, top, picture.width, min(top + STRIP, picture.height))).tobytes())
    thumbnail = picture.resize((SIDE, SIDE), PIL.Image.Resampling.BILINEAR, reducing_gap=4).convert("L")
    is_converted = header.bits > 8 or (header.decoder == "tiff" and header.bands not in (1, 3))
    return Fingerprint(
        content.hexdigest()[:16],
        np.asarray(thumbnail),
        header.bits,
        header.bands,
        header.pages,
        is_converted,
        file_digest(image.path),
    )


def reading_notes(fingerprints: Mapping[Path, Fingerprint]) -> Iterator[str]:
    """What the reader did to these images, where it could not take them as they are."""
    kinds = {
        "Stretched to 8 bits": [path for path, one in fingerprints.items() if one.bits > 8],
        "Only the colour bands and any transparency are read": [
            path for path, one in fingerprints.items() if one.is_converted and one.bands not in (1, 3)
        ],
        "Only the first page or frame is read": [path for path, one in fingerprints.items() if one.pages > 1],
    }
    for what, paths in kinds.items():
        if paths:
            yield f"{what}: {counted(len(paths), 'image')} ({first_few(paths)})."
