"""`dataset.tile=auto`."""

from pathlib import Path

import pytest

from gipl.cli import main
from gipl.data.records import Box, Image
from gipl.data.scale import choose_tiling


def support(image_side, *box_sides):
    return (Image(1, "a", Path("a"), image_side, image_side, tuple(Box((0, 0, n, n), 0) for n in box_sides)),)


@pytest.mark.parametrize(
    ("images", "overrides", "size"),
    [
        (support(4000, 40, 42, 44), (), 1024),  # 8 px at the input become 32
        (support(4000, 42, 400, 500), (), 1024),  # one small class among three
        (support(4000, 42, 400, 500, 600), (), None),
        (support(4000, 100), (), None),
        (support(4000, 100), ("detector.image_size=384",), 1248),
        (support(4000, 2), (), 320),  # pixels are enlarged at most 2.5 times
        (support(300, 3), (), None),
        ((), (), None),
        (support(4000, 42), ("dataset.tile=null",), None),
        (support(4000, 400), ("dataset.tile=512",), 512),
    ],
)
def test_small_boxes_choose_tiles_and_a_setting_wins(config, images, overrides, size):
    tiling = choose_tiling(config(*overrides), images)
    assert (tiling and tiling.size) == size


def test_the_terminal_says_what_was_chosen(tiny_run, capsys):
    main(["train", *tiny_run("dataset.tile=auto", "dataset.min_object_size=20"), "dry_run=true"])
    assert "so the images are cut into tiles of 64 px" in " ".join(capsys.readouterr().out.split())
