"""The support images as batches. One Lightning epoch is one whole stage, or one of its rounds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import Dataset, Subset

from gipl.data.records import Image, Images
from gipl.errors import UserError
from gipl.inference.views import Predictor, View
from gipl.nn.tensors import Example, corners_of, labels_of
from gipl.training.augment import augmented
from gipl.training.loader import Loader
from gipl.training.process_group import Rank
from gipl.training.recipe import Recipe
from gipl.training.state import StageState

MAX_EMPTY_SHARE = 1 / 3  # of the real images in the batches; more would leave too few steps for the objects


class Examples(Dataset[Example | UserError]):
    def __init__(self, shown: list[tuple[Image, View]], predictor: Predictor, recipe: Recipe, seeds: list[int]) -> None:
        self.shown, self.predictor, self.recipe, self.seeds = shown, predictor, recipe, seeds

    def __len__(self) -> int:
        return len(self.shown)

    def __getitem__(self, index: int) -> Example | UserError:
        try:
            return self._example(index)
        except UserError as error:  # if a worker raised it, torch would put a traceback into its message
            return error

    def _example(self, index: int) -> Example:
        rng = np.random.default_rng([*self.seeds, index + 1])
        recipe, plain = self.recipe, self._plain(index)
        example = augmented(plain, lambda: self._plain(int(rng.integers(len(self)))), recipe.augment, rng)
        is_whole = self.shown[index][0].complete and not recipe.augment.changes_images  # with no part of another image
        return replace(example, ignore_top=0 if is_whole else recipe.ignore_top, ignored_classes=recipe.ignored_classes)

    def _plain(self, index: int) -> Example:
        image, view = self.shown[index]
        size = torch.tensor([image.width, image.height] * 2)
        return Example(
            pixels=self.predictor.pixels(image, view),
            boxes=view.boxes(corners_of(image.objects) / size),
            labels=labels_of(image.objects),
            ignored=view.boxes(corners_of(image.ignored) / size),
        )


def _shuffled(images: Images, count: int, rng: np.random.Generator) -> list[Image]:
    """Passes over the images that have a box, with the complete ones that have none spread evenly among them."""
    labelled = [image for image in images if image.objects]
    empty = [image for image in images if image.complete and not image.objects]  # others may hold unlabelled objects
    is_empty = _spread(count, min(MAX_EMPTY_SHARE, len(empty) / max(1, len(labelled) + len(empty))))
    with_boxes, without = _passes(labelled, int((~is_empty).sum()), rng), _passes(empty, int(is_empty.sum()), rng)
    return [next(without if background else with_boxes) for background in is_empty]


def _passes(images: Sequence[Image], count: int, rng: np.random.Generator) -> Iterator[Image]:
    return iter([images[index] for _ in range(0, count, len(images) or 1) for index in rng.permutation(len(images))])


def _spread(count: int, share: float) -> np.ndarray:
    """A mask in which this share is true, at even distances."""
    return np.diff(np.floor(np.arange(count + 1) * share)) > 0


class SupportData(LightningDataModule):
    """Set `images` or `generated` between epochs to train on new labels."""

    def __init__(
        self,
        images: Images,
        predictor: Predictor,
        recipe: Recipe,
        seed: int,
        state: StageState,
        rank: Rank,
        accumulate: int,
        workers: int,
    ) -> None:
        super().__init__()
        self.images, self.predictor, self.recipe, self.seed = images, predictor, recipe, seed
        self.state, self.rank, self.accumulate, self.workers = state, rank, accumulate, workers
        self.loader: Loader | None = None
        self.generated: Images = ()
        self.share = 0.0  # of the generated images in the batches
        self.detector, self.views = predictor.runner.detector, predictor.views

    def train_dataloader(self) -> Loader:
        """Shuffled passes over the images, in an order and with changes that depend on the seed and the epoch alone.

        It leaves out the steps that have been taken, and of each batch the images that other processes take.
        """
        epoch, taken = divmod(self.state.step, self.recipe.steps)
        rng = np.random.default_rng([self.seed, epoch])
        needed = self.recipe.steps * self.recipe.batch_size
        is_generated = _spread(needed, self.share)
        real = iter(_shuffled(self.images, int((~is_generated).sum()), rng))
        generated = iter(_shuffled(self.generated, int(is_generated.sum()), rng))
        views = rng.integers(len(self.views), size=needed)
        shown = [
            (next(generated if made else real), self.views[view])
            for made, view in zip(is_generated, views, strict=True)
        ]
        ours = range(taken * self.recipe.batch_size + self.rank.index, needed, self.rank.size)
        examples = Subset(Examples(shown, self.predictor, self.recipe, [self.seed, epoch]), ours)
        share, device = self.recipe.batch_size // self.rank.size, self.predictor.runner.hardware.device
        self.close()
        self.loader = Loader(examples, share, self.accumulate, self.workers, device)
        return self.loader

    def close(self) -> None:
        if self.loader is not None:
            self.loader.close()
