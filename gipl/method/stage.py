"""What all stages have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from gipl.checksums import damaged_files
from gipl.config.fields import Frozen
from gipl.data.records import Images
from gipl.files import digest
from gipl.hub.specs import RESULTS_VERSION, Adapters, Compute, ModelSpec
from gipl.training.recipe import Recipe

if TYPE_CHECKING:
    from pytorch_lightning import Callback

    from gipl.training.datamodule import SupportData

# Part of the stored form of every key. Without these entries, no finished run would be found again.
KEY_LAYOUT = {"rounds": None, "generation": None, "selection": None}
RECIPE_LAYOUT = {"devices": 1, "accumulate": 1}


class Setup(Frozen):
    """The model and the data that a chain of stages starts from. It holds no path or id."""

    model: ModelSpec
    weights: str  # a hub id, or a digest of local weights
    support: str  # a digest of the support images' bytes and boxes
    adapters: Adapters | None
    seed: int
    compute: Compute
    start: str | None = None  # a digest of the earlier run's model, under `init_from`
    judged_by: str | None = None  # the key of the judgement that says which of the support images are complete


@dataclass(frozen=True)
class Inputs:
    """What planning needs to know about a run's data: counts, and digests of content."""

    setup: Setup
    labelled_images: int  # the support images, or tiles of them, that hold a given box
    one_box_each: bool  # whether no image has two given boxes of one class
    pool: str | None
    pool_images: int
    selection: str | None
    generated: str
    nms: float
    max_detections: int
    refine_weights: tuple[str, ...] = ()
    has_complete: bool = False  # whether a support image is known to be complete
    is_all_complete: bool = False  # whether all are, and there is no pool
    is_undecided: bool = False  # whether the run is to judge that of some
    unlabelled_classes: tuple[int, ...] = ()  # those of the earlier run's model that have no given box


@dataclass(frozen=True)
class StageImages:
    """The images behind those digests. Where images are tiled, all but the selection images are tiles."""

    support: Images
    pool: Images = ()
    selection: Images = ()
    generated: Images = ()


class Stored(Frozen):
    """The spec of something that runs share, in a folder that is named by a digest of the spec."""

    name: ClassVar[str]

    @property
    def key(self) -> str:
        return digest([RESULTS_VERSION, self.for_key()])

    def folder_in(self, store: Path) -> Path:
        return store / f"{self.name}-{self.key}"

    def is_done(self, store: Path) -> bool:
        """Whether its folder is there, with every file as it was written."""
        return not damaged_files(self.folder_in(store))


class Stage(Stored):
    """One `Trainer.fit`. A subclass adds the fields that its kind needs, and imports torch only inside its methods."""

    title: ClassVar[str]  # of its progress bar
    epoch_name: ClassVar[str | None] = None  # if it labels its images anew before each epoch, its word for one

    parent: "Stage | None"
    setup: Setup
    recipe: Recipe

    @property
    def epochs(self) -> int:
        """Each takes the recipe's steps."""
        return 1

    def set_up(self, data: "SupportData", images: StageImages) -> "list[Callback]":
        """Change what `data` trains on, if need be, and return the callbacks that make this kind of stage."""
        return []

    def save(self, data: "SupportData", folder: Path) -> None:
        """Write what the stage has made besides its model and labels."""

    def hand_on(self, data: "SupportData", images: StageImages, folder: Path) -> None:
        """Give a later stage's `data` the labels and images that this stage saved in `folder`."""

    def for_key(self) -> dict[str, Any]:
        own = super().for_key()
        setup, own["recipe"] = own.pop("setup"), RECIPE_LAYOUT | own["recipe"]
        return {**KEY_LAYOUT, **own, **setup, "name": self.name, "parent": self.parent and self.parent.for_key()}

    @property
    def steps(self) -> int:
        return self.epochs * self.recipe.steps

    @property
    def chain(self) -> "tuple[Stage, ...]":
        """Its ancestors, oldest first, and itself."""
        return (*(self.parent.chain if self.parent else ()), self)

    def checkpoint_in(self, store: Path) -> Path:
        return self.folder_in(store).with_suffix(".checkpoint")


class Fitted(Stored):
    """Something that is worked out from a trained stage, without gradient steps."""

    parent: Stage

    def for_key(self) -> dict[str, Any]:
        return {**self.model_dump(mode="json", exclude={"parent"}), "name": self.name, "parent": self.parent.key}
