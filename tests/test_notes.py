"""What the user is told before training, and how names are shown."""

import re

import numpy as np
import PIL.Image
import pytest
import tiny
import transformers
from hypothesis import given
from hypothesis import strategies as st

from gipl.cli import main
from gipl.data.pictures import save_sheet
from gipl.data.records import Box, Image

LONG = "Northern rough-winged swallow (Stelgidopteryx serripennis)"


def rename(data, *names):
    for split in ("train", "test"):
        categories = [{"id": id_, "name": name} for id_, name in zip((40, 0), names, strict=True)]
        tiny.edit(data / f"annotations/{split}.json", lambda file, new=categories: file.update(categories=new))


def test_check_a_dry_run_and_a_run_give_the_same_notes_before_training(data, tiny_run, checked, capsys):
    rename(data, LONG, "disc")
    crowd = [{"image_id": "test-8589934592", "category_id": 0, "bbox": [n % 40, n // 40, 3, 3]} for n in range(90)]
    tiny.edit(data / "annotations/test.json", lambda file: file["annotations"].extend(crowd * 2))
    overrides = tiny_run("branch=finetune", "shots=9", "eval.max_detections=50")
    notes = checked(*overrides)["notes"]
    kinds = ("Too few", "leaves out", "dropped as a repeat", "shortened", "Raise eval.max", "at most 64", "under 16 px")
    assert [kind for kind in kinds if not any(kind in note for note in notes)] == []
    for more, end in ((["dry_run=true"], "predict into"), ([], "Fine-tuning")):
        main(["train", *overrides, *more])
        assert "\n".join(notes) in capsys.readouterr().out.partition(end)[0]
    [result] = data.parent.glob("outputs/*/result.json")
    assert tiny.read(result)["data"]["notes"] == notes


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ((LONG, "disc"), ["Northern rough winged swallow"]),
        (("crack across the northern carriageway, left", "crack across the northern carriageway, right"), None),
        (("x" * 99, "y" * 99), ["x" * 30, "y" * 30]),
    ],
    ids=["brackets", "alike at the start", "one word"],
)
def test_a_prompt_that_is_too_long_is_shortened_and_stays_distinct(data, checked, tiny_run, build, names, expected):
    rename(data, *names)
    said = re.findall(r'shortened to "(.*?)"', " ".join(checked(*tiny_run())["notes"]))
    assert said == (expected or ["the northern carriageway, left", "the northern carriageway, right"])
    model = build("owlvit")[0].detector
    read = transformers.CLIPTokenizer.from_pretrained(model.base.path).decode(model.tokens["input_ids"][0], True)
    assert read.replace(" ", "") == said[0].lower().replace(" ", "")


@pytest.mark.weights
def test_a_dry_run_counts_tokens_as_the_real_tokenizer_does():
    from gipl.hub.limits import fitted_prompts
    from gipl.hub.weights import fetch

    folder = fetch("google/owlvit-base-patch32").path
    tokenizer = transformers.CLIPTokenizer.from_pretrained(folder)

    @given(st.lists(st.sampled_from([*LONG.split(), "трещина", "划痕", "Größe", "it's", "42", "a"]), min_size=1))
    def agree(words):
        [fitted] = fitted_prompts(folder, (prompt := " ".join(words),))
        assert 2 < len(tokenizer(fitted)["input_ids"]) <= 16
        assert (fitted == prompt) == (len(tokenizer(prompt)["input_ids"]) <= 16)

    agree()


@pytest.mark.parametrize(
    "names", [("é", "ö", "ß", "ł"), ("ж", "щ", "λ", "Ω"), ("划痕", "裂纹", "ねこ", "고양")], ids=str
)
def test_names_in_any_script_are_drawn_differently(tmp_path, names):
    PIL.Image.new("RGB", (40, 4)).save("a.png")
    image, drawn = Image(1, "a.png", tmp_path / "a.png", 40, 4, (Box((1, 1, 3, 3), 0),)), set()
    for name in names:
        save_sheet(tmp_path / "sheet.jpg", (image,), [name], "title", frames=False)
        drawn.add(np.asarray(PIL.Image.open("sheet.jpg")).tobytes())
    assert len(drawn) == len(names)


def test_european_names_keep_their_letters_and_others_get_their_numbers_without_a_font(monkeypatch):
    from gipl.data import fonts

    monkeypatch.setattr(fonts, "_installed", list)
    shown = [fonts.drawable.__wrapped__(name)[0] for name in ("Größe трещина λ", "a 划")]
    assert shown == ["Größe трещина λ", "a [U+5212]"]
