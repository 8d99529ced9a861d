"""The labelled images on which a fine-tune chooses its checkpoint. They are neither learned from nor scored."""

from gipl.config.schema import Config
from gipl.data.fingerprints import Fingerprints
from gipl.data.leaks import draw_apart
from gipl.data.records import Dataset, Images, Split
from gipl.terminal import counted


def draw_selection(
    config: Config, dataset: Dataset, support: Split, scored: Split, fingerprints: Fingerprints
) -> tuple[Images, list[str]]:
    """A seeded draw, and a note on it. If `val` has no spare labelled image, `train` is used, and vice versa."""
    for name in dict.fromkeys([str(config.select.split), "train", "val"]):
        offered = [image for image in dataset.splits[name].images if image.objects] if name in dataset.splits else []
        if images := draw_apart(offered, config.select.images, config.seed, "selection", support, scored, fingerprints):
            count = counted(len(images), f"more labelled {name} image")
            return images, [f"The fine-tune keeps its best checkpoint, as scored on {count}."]
    return (), ["No labelled image is left to choose a checkpoint on, so the fine-tune keeps its last."]
