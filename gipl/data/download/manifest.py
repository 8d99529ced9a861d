"""Which files of which repositories make up each dataset. The lists hold names and digests, and no image or box."""

from pathlib import Path

from gipl.config.fields import Frozen
from gipl.files import read_json

MANIFESTS = Path(__file__).parent / "manifests"


class Repository(Frozen):
    name: str  # OWNER/NAME on GitHub
    commit: str
    # The images of each split, in their order, and the other files under "labels": each path, its size and its SHA-256.
    files: dict[str, dict[str, tuple[int, str]]]


class Manifest(Frozen):
    credit: str
    licence: str
    repositories: tuple[Repository, ...]
    shots: dict[str, int] = {}  # noqa: RUF012  # for K_shot.json: the first K images, and which of its boxes each keeps

    @property
    def images(self) -> dict[str, list[str]]:
        """The paths of each split's images."""
        return {split: list(paths) for split, paths in self.repositories[0].files.items() if split != "labels"}


def downloadable() -> list[str]:
    return sorted(path.stem for path in MANIFESTS.glob("*.json"))


def read_manifest(name: str) -> Manifest:
    return Manifest.model_validate(read_json(MANIFESTS / f"{name}.json"))
