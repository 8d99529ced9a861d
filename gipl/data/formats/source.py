"""What a format's reader is given: where to look, and where to put what is wrong."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from gipl.data.finder import Finder
from gipl.data.tree import Tree
from gipl.errors import UserError, listing
from gipl.terminal import counted


@dataclass(frozen=True)
class Part:
    """The whole dataset or, where the settings name its paths, one split."""

    split: str | None
    labels: Tree | None
    images: Finder
    image_list: Path | None = None  # a text file that names the split's images; `labels` is then the whole dataset


@dataclass(frozen=True)
class Source:
    tree: Tree
    parts: list[Part]
    shots: str | None = None  # a pattern for the names of the K_shot files to read
    version: str | None = None
    yaml: Path | None = None  # the one that dataset.root names
    faults: list[UserError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def within(self, tree: Tree) -> "Source":
        """The same dataset, but only these of its files."""
        return replace(self, tree=tree, parts=[Part(None, tree, Finder(tree))])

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


def left_out(images: int, files: Sequence[Path], values: str) -> UserError:
    """The fault of labelled images that are in no split. `values` says what the settings take in this format."""
    return UserError(
        f"No split holds {counted(images, 'labelled image')}, and gipl cannot tell whether to train or score on such "
        f"an image. Put these labels into a split, or choose what is read with dataset.train, dataset.val and "
        f"dataset.test, giving {values}:{listing(files, 5)}"
    )
