from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from gipl.data import images
from gipl.data.images import image_size, load_image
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


def scene(bands=3):
    """A red roof on noisy ground, from 0 to 255. Further bands are noise too."""
    pixels = np.random.default_rng(0).integers(0, 70, (64, 96, bands))
    pixels[16:32, 16:48, :3] = (255, 60, 40)[:bands]
    return pixels.astype(np.uint8)


def assert_shows(name, expected, tolerance=1):
    assert np.abs(loaded(name).astype(int) - expected).max() <= tolerance


def as_png(name, pixels):
    Path(name).write_bytes(imagecodecs.png_encode(pixels))


def as_tiff(name, pixels, **options):
    separate = options.get("planarconfig") == "separate"
    options = {"photometric": "minisblack", "planarconfig": "contig", "metadata": None, **options}
    tifffile.imwrite(name, np.moveaxis(pixels, -1, 0) if separate else pixels, **options)


@pytest.mark.parametrize("save", [as_png, as_tiff])
@pytest.mark.parametrize("bits", [10, 11, 12, 14, 16])
def test_colour_of_any_depth_in_a_16_bit_file_is_the_8_bit_picture(save, bits):
    save("a.img", (scene() * ((2**bits - 1) / 255)).round().astype(np.uint16))
    assert_shows("a.img", scene())


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "float16", "float32", "float64", ">u2"])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"planarconfig": "separate"},
        {"planarconfig": "separate", "tile": (32, 32), "compression": "lzw"},
        {"bigtiff": True, "compression": "zstd"},
    ],
    ids=str,
)
def test_a_geotiff_of_any_layout_shows_its_first_three_bands(dtype, layout):
    for bands in (3, 4, 8):
        as_tiff("a.tif", scene(bands).astype(dtype), **layout)
        assert_shows("a.tif", scene(bands)[..., :3])


def test_a_pale_colour_image_keeps_its_colours_and_a_hazy_one_gains_contrast():
    pale = scene().clip(min=100)
    as_tiff("pale.tif", pale.astype(np.uint16) * 4)
    assert_shows("pale.tif", pale)
    as_tiff("hazy.tif", scene().astype(np.uint16) * 4 + 7000)
    assert_shows("hazy.tif", scene())


def test_gdals_names_for_the_bands_choose_them():
    names = enumerate(["Undefined", "Blue", "Green", "Red"])
    items = "".join(f'<Item name="COLORINTERP" sample="{n}" role="colorinterp">{name}</Item>' for n, name in names)
    as_tiff("a.tif", scene(4)[..., ::-1], extratags=[(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>")])
    assert_shows("a.tif", scene(4)[..., :3])


def test_an_array_of_bands_as_numpy_users_save_it_is_one_image():
    tifffile.imwrite("a.tif", scene(5))
    assert_shows("a.tif", scene(5)[..., :3])


def test_near_infrared_tagged_as_alpha_is_not_blended_and_real_transparency_is():
    pixels = scene(4)
    pixels[:40, 60:, 3] = 0
    as_tiff("infrared.tif", pixels, photometric="rgb", extrasamples=["unassalpha"])
    assert_shows("infrared.tif", pixels[..., :3], 0)

    pixels[..., 3] = np.clip(np.arange(96) * 16 - 128, 0, 255)
    PIL.Image.fromarray(pixels).save("alpha.png")
    as_tiff("alpha.tif", pixels, photometric="rgb", extrasamples=["unassalpha"])
    as_png("deep.png", pixels.astype(np.uint16) * 257)
    assert loaded("alpha.png")[:, :8].min() == 255
    for name in ("alpha.tif", "deep.png"):
        assert_shows(name, loaded("alpha.png"))


@pytest.mark.parametrize(
    ("dtype", "value", "where", "declared"),
    [
        ("float32", -9999, np.s_[:, 70:], True),
        ("float32", -3.4028234663852886e38, np.s_[:, 70:], True),
        ("int16", 777, np.s_[:, 70:], True),
        ("float32", -9999, np.s_[:, 70:], False),
        ("float32", np.nan, np.s_[:, 70:], False),
        ("uint16", 0, np.s_[:, 70:], False),
        ("uint16", 65535, np.s_[:, 70:], False),
        ("uint16", 9000, np.s_[50, 80], False),
        ("uint16", 9000, np.s_[::9, 70::7], False),
        ("uint16", 12, np.s_[:, 80], False),
        ("float32", 1e6, np.s_[50:55, 80:85], False),
    ],
)
def test_no_data_hot_pixels_and_glare_do_not_flatten_the_rest(dtype, value, where, declared):
    pixels = (scene(1)[..., 0].astype(int) * 4 + 7000).astype(dtype)
    pixels[where] = value
    tifffile.imwrite("a.tif", pixels, extratags=[(42113, "s", 0, str(value))] if declared else [])
    assert np.abs(loaded("a.tif").astype(int) - scene(1))[:, :70].max() <= 1


def test_a_small_warm_object_is_no_outlier():
    pixels = np.random.default_rng(0).integers(7000, 7100, (200, 200)).astype(np.uint16)
    pixels[50:54, 50:54], pixels[150:154, 50:54] = 7300, 7500
    tifffile.imwrite("a.tif", pixels)
    grey = loaded("a.tif")[..., 0]
    assert (grey[0].max() < 55, grey[51, 51], grey[151, 51]) == (True, 153, 255)


@given(st.sampled_from(["L", "LA", "RGB", "P", "1", "CMYK"]), st.sampled_from(["raw", "tiff_lzw"]), st.integers(1, 8))
def test_an_ordinary_tiff_is_what_pillow_makes_of_it(mode, compression, orientation):
    PIL.Image.fromarray(scene()).convert(mode).save("a.tif", compression=compression, tiffinfo={274: orientation})
    with Path("a.tif").open("rb") as file:
        assert_shows("a.tif", np.asarray(PIL.Image.open(file).convert("RGB")), 0)


def test_a_phones_heic_is_read_upright():
    pixels = loaded(Path(__file__).parent / "samples/turned.heic")
    assert pixels.shape == (128, 64, 3)
    assert np.abs(pixels[[20, 100], 30].astype(int) - [(200, 60, 40), (0, 0, 0)]).max() < 8


@given(st.sampled_from([as_png, as_tiff]), st.floats(0, 0.95))
def test_a_cut_file_gets_a_message_and_is_never_half_read(save, share):
    save("a.img", scene().astype(np.uint16) * 4)
    content = Path("a.img").read_bytes()
    Path("a.img").write_bytes(content[: int(share * len(content))])
    with pytest.raises(UserError, match=r"a\.img cannot be read"):
        loaded("a.img")


def test_an_image_with_too_many_bands_for_memory_is_refused_from_its_header(monkeypatch):
    as_tiff("a.tif", scene(8))
    monkeypatch.setattr(images, "MAX_BYTES", 64 * 96 * 7)
    with pytest.raises(UserError, match="three of its bands"):
        image_size(Path("a.tif"))
