"""The images and videos that `gipl predict` is given, checked before any model is loaded."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gipl.chunks import chunks
from gipl.data.fingerprints import Fingerprint, Fingerprints, reading_notes
from gipl.data.image_folders import list_images
from gipl.data.prediction_folder import PICTURES, UNFINISHED
from gipl.data.records import Images
from gipl.data.video import Video
from gipl.errors import UserError, listing
from gipl.files import file_digest
from gipl.terminal import say, waiting

CHECKED_AT_A_TIME = 2000  # images; their thumbnails are not kept


class Inputs(NamedTuple):
    images: Images  # those that can be read, and the videos' frames
    videos: list[Video]
    digests: dict[Path, str]  # of each image's content
    faults: list[UserError]  # of the images that cannot be read


@waiting("Reading the inputs")
def read_inputs(inputs: Sequence[Path], out: Path, every: int | None) -> Inputs:
    """A video's frames are saved in `out`."""
    listed, faults, notes, named = list_images(inputs, skip=out / PICTURES)
    videos = [Video(path, name, every or 1) for name, path in named.items()]
    if every and not videos:
        raise UserError("--every is for videos, and no input is one. Remove it.")
    for video in videos:
        video.expected_frames()  # it refuses what is too long
    digests, unusual = dict[Path, str](), dict[Path, Fingerprint]()
    for some in chunks(listed, CHECKED_AT_A_TIME):
        fingerprints = Fingerprints()
        faults += fingerprints.faults(some).values()
        readable = fingerprints.of(some)
        digests |= {path: one.file for path, one in readable.items()}
        unusual |= {path: one for path, one in readable.items() if reading_notes({path: one})}
    frames = [frame for one in videos for frame in one.save_frames(out / UNFINISHED / file_digest(one.path)[:16])]
    if not (digests := digests | {frame.path: file_digest(frame.path) for frame in frames}):
        raise UserError(f"No image can be read:{listing(faults)}")
    for note in (*notes, *reading_notes(unusual)):
        say(note, "yellow")
    images = sorted((image for image in (*listed, *frames) if image.path in digests), key=lambda image: image.name)
    return Inputs(
        tuple(replace(image, id=number) for number, image in enumerate(images, start=1)), videos, digests, faults
    )
