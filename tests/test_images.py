from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from gipl.data import images
from gipl.data.images import find_images, image_size, load_image
from gipl.data.records import Image
from gipl.errors import UserError


def loaded(path, declared=(0, 0)):
    return np.asarray(load_image(Image(1, str(path), Path(path), *image_size(Path(path), declared))))


def save_turned(path):
    """Stored 40 x 20 with a white left half, which is the top half once it is upright."""
    picture = PIL.Image.new("RGB", (40, 20))
    picture.paste("white", (0, 0, 20, 20))
    exif = PIL.Image.Exif()
    exif[274] = 6
    picture.save(path, exif=exif)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("declared", [(0, 0), (20, 40)])
def test_a_turned_photo_is_read_upright(name, declared):
    save_turned(name)
    pixels = loaded(name, declared)
    assert pixels.shape == (40, 20, 3)
    assert pixels[:15].min() > 200 > 50 > pixels[25:].max()


def test_a_photo_labelled_as_stored_is_not_turned():
    save_turned("a.jpg")
    pixels = loaded("a.jpg", (40, 20))
    assert pixels.shape == (20, 40, 3)
    assert pixels[:, :15].min() > 200


@pytest.mark.parametrize("name", ["ramp.png", "ramp.tif"])
def test_a_12_bit_ramp_keeps_its_shades(name):
    PIL.Image.fromarray(np.linspace(0, 4095, 256).round().astype(np.uint16)[None]).save(name)
    assert loaded(name)[0, :, 1].tolist() == list(range(256))


@pytest.mark.parametrize(("mode", "name"), [("L", "a.png"), ("P", "a.png"), ("RGBA", "a.png"), ("CMYK", "a.jpg")])
def test_other_modes_become_the_same_rgb(mode, name):
    PIL.Image.new("RGB", (8, 8), (102, 102, 102)).convert(mode).save(name)
    assert np.abs(loaded(name).astype(int) - 102).max() <= 2


def test_transparency_is_white():
    PIL.Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save("a.png")
    assert loaded("a.png").min() == 255


def test_a_truncated_image_stops_the_run_before_it_starts(data, tiny_run, refusal):
    path = data / "test/test_1.png"
    path.write_bytes(path.read_bytes()[:200])
    assert "test_1.png cannot be read" in refusal("train", *tiny_run())
    assert not Path("outputs").exists()


def test_an_image_past_the_limit_is_refused_from_its_header(monkeypatch):
    PIL.Image.new("L", (40, 40)).save("a.png")
    monkeypatch.setattr(images, "MAX_PIXELS", 1599)
    with pytest.raises(UserError, match="over 1,599 pixels"):
        image_size(Path("a.png"))


def test_a_folder_gives_its_images_in_order_without_hidden_files():
    for name in ("in/b é.JPG", "in/sub/a.png", "in/a.png", "in/out/pictures/a.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", (4, 4)).save(name)
    for name in ("in/._a.png", "in/.DS_Store", "in/notes.txt"):
        Path(name).write_text("not an image")
    found = find_images(Path("in"), skip=Path("in/out/pictures"))
    assert [(image.id, image.name) for image in found] == [(1, "a.png"), (2, "b é.JPG"), (3, "sub/a.png")]
