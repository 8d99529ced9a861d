"""What a format's reader is given: where to look, and where to put what is wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gipl.data.finder import Finder
from gipl.data.tree import Tree
from gipl.errors import UserError


@dataclass(frozen=True)
class Part:
    """The whole dataset or, where the settings name its paths, one split."""

    split: str | None
    labels: Tree | None
    images: Finder


@dataclass(frozen=True)
class Source:
    tree: Tree
    parts: list[Part]
    shots: str | None = None  # a pattern for the names of the K_shot files to read
    version: str | None = None
    faults: list[UserError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        """Go on after a broken file, so that the user hears of all at once."""
        try:
            yield
        except UserError as error:
            self.faults.append(error)
        except OSError as error:
            path = Path(error.filename or self.tree.root)
            self.faults.append(UserError(f"{path} cannot be read ({error.strerror}). Restore it, or remove it."))
