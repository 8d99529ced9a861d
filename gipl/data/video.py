"""A video as a folder of frames, and drawn frames as a video. Only one frame is in memory at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import PIL.Image

from gipl.data.records import Image
from gipl.errors import UserError, first_line
from gipl.files import atomic_write
from gipl.terminal import progress

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv")
CONTAINERS = "mov,matroska,avi,mpeg,mpegts,asf"  # others, such as playlists, can name more files or addresses
MAX_FRAMES = 100_000  # that are taken from one video


@dataclass(frozen=True)
class Video:
    path: Path
    name: str  # as an image's. Its frames are named as if it were their folder
    every: int  # it takes one frame in so many

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, Any]]:
        """The file and its first stream of pictures."""
        av = _import_av()
        try:
            with av.open(str(self.path.absolute()), options={"format_whitelist": CONTAINERS}) as file:
                yield file, file.streams.video[0]
        except (av.FFmpegError, IndexError) as error:
            raise UserError(
                f"{self.path} cannot be read as a video ({first_line(error)}). Copy it again, or convert it to MP4."
            ) from error

    def expected_frames(self) -> int:
        """How many it will give, by what its header says."""
        with self.opened() as (file, stream):
            frames = stream.frames or round((file.duration or 0) / 1e6 * (stream.average_rate or 0))
        return self._within_limit(-(-frames // self.every))

    def _within_limit(self, frames: int) -> int:
        if frames > MAX_FRAMES:
            raise UserError(f"{self.path} would give over {MAX_FRAMES:,} frames. Raise --every, or cut it into parts.")
        return frames

    def save_frames(self, folder: Path) -> list[Image]:
        """Write the frames that it takes, upright, each under its number in the video. Those that are there stay."""
        images = []
        with self.opened() as (file, stream), progress(f"Reading {self.name}", self.expected_frames()) as advance:
            stream.thread_type = "AUTO"
            for number, frame in islice(enumerate(file.decode(stream)), 0, None, self.every):
                name = f"{self.name}/{self.path.stem}_{number:06}.jpg"
                if not (path := folder / name).is_file():
                    with atomic_write(path) as draft:
                        frame.to_image().rotate(frame.rotation, expand=True).save(draft, quality=95, subsampling=0)
                is_turned = round(frame.rotation / 90) % 2
                images.append(Image(0, name, path, *(frame.width, frame.height)[:: -1 if is_turned else 1]))
                self._within_limit(len(images))
                advance()
        if not images:
            raise UserError(f"{self.path} holds no frame. Copy it again.")
        return images

    def save_drawn(self, path: Path, pictures: Iterable[PIL.Image.Image]) -> None:
        """An MP4 of these pictures, which lasts as long as the video does. It has no sound."""
        av = _import_av()
        with self.opened() as (_, source):
            rate = (Fraction(source.average_rate or source.guessed_rate or 25) / self.every).limit_denominator(1001)
        with atomic_write(path) as draft, av.open(str(draft.absolute()), "w") as file:
            stream = file.add_stream("h264", rate, {"preset": "veryfast"})
            for number, picture in enumerate(pictures):
                if not number:  # H.264 needs even sides
                    stream.width, stream.height = (side + side % 2 for side in picture.size)
                file.mux(stream.encode(av.VideoFrame.from_image(picture)))
            file.mux(stream.encode())


def is_video(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and not path.is_dir()


def _import_av() -> Any:
    try:
        import av
    except ImportError as error:
        raise UserError('Videos need PyAV. Run: pip install av, or in a clone, pip install ".[video]"') from error
    return av
