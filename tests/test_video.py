import csv
import shutil
from fractions import Fraction
from pathlib import Path

import av
import PIL.Image
import pytest
import tiny

from gipl.api.model import Model
from gipl.cli import main


def write_video(path, frames, turn=0):
    """Frame n is grey 20 n, with a red corner at its top left."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("h264", 30, width=96, height=64)
        stream.set_display_rotation(turn)
        for number in range(frames):
            picture = PIL.Image.new("RGB", (96, 64), (20 * number,) * 3)
            picture.paste("red", (0, 0, 16, 16))
            file.mux(stream.encode(av.VideoFrame.from_image(picture)))
        file.mux(stream.encode())


@pytest.fixture
def run(train):
    return str(train("branch=zero_shot"))


def test_a_video_gives_boxes_counts_a_drawn_video_and_a_dataset(run, data, read):
    write_video(data / "test/my clip.MP4", 10, turn=-90)
    main(
        ["predict", run, str(data / "test/my clip.MP4"), str(data / "test/test_0.png"), "--out", "out", "--every", "3"]
    )
    names = [*(f"my clip.MP4/my clip_{number:06}.jpg" for number in (0, 3, 6, 9)), "test_0.png"]
    with Path("out/counts.csv").open(newline="") as file:
        assert [row["file_name"] for row in csv.DictReader(file)] == names
    frames = read("out").splits["train"].images
    assert [image.name for image in frames] == names
    upright = PIL.Image.open(frames[2].path)
    assert upright.size == (64, 96)
    assert upright.getpixel((32, 48)) == pytest.approx((120,) * 3, abs=6)
    assert upright.getpixel((58, 5)) == pytest.approx((255, 0, 0), abs=25)
    with av.open("out/pictures/my clip.MP4.mp4") as drawn:
        assert (drawn.streams.video[0].average_rate, len(list(drawn.decode(video=0)))) == (Fraction(10), 4)
    assert sorted(path.name for path in Path("out/pictures").iterdir()) == ["my clip.MP4.mp4", "test_0.png.jpg"]
    assert sorted(path.name for path in Path("out").glob(".*")) == [".gipl-predict.json"]


def test_what_is_no_video_or_too_long_is_refused_at_once(run, data, refusal, monkeypatch):
    Path("list.mp4").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n")
    assert "cannot be read as a video" in refusal("predict", run, "list.mp4", "--out", "out")
    assert "--every is for videos" in refusal("predict", run, data / "test", "--out", "out", "--every", "2")
    write_video("long.mp4", 10)
    monkeypatch.setattr("gipl.data.video.MAX_FRAMES", 4)
    assert "Raise --every" in refusal("predict", run, "long.mp4", "--out", "out", "--every", "2")
    assert not Path("out").exists()


def test_a_stopped_job_resumes_and_gives_the_same_files(run, data, monkeypatch):
    main(["predict", run, str(data / "train"), "--out", "whole"])
    label, seen = Model.label, []

    def stopping(self, images, *arguments):
        if len(seen) == 5:
            seen.append("stop")
            raise KeyboardInterrupt
        seen.extend(image.name for image in images)
        return label(self, images, *arguments)

    monkeypatch.setattr(Model, "label", stopping)
    with pytest.raises(SystemExit):
        main(["predict", run, str(data / "train"), "--out", "out"])
    [journal] = Path("out").glob(".*/*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-9])
    shutil.copytree("out", "other")
    main(["predict", run, str(data / "train"), "--out", "out"])
    assert seen[6:] == [f"train_{number}.png" for number in range(4, 8)]
    assert tiny.read("out/predictions.json") == tiny.read("whole/predictions.json")
    main(["predict", run, str(data / "train"), "--out", "other", "--min-score", "0.9"])
    assert len(seen[10:]) == 8


def test_without_its_second_stage_a_model_is_its_detector_alone(train, data, refusal):
    refined, alone = train("refine=auto", "refine.map_patches=16"), train()
    for run, out, flags in ((refined, "a", ["--refine", "none"]), (alone, "b", []), (refined, "c", [])):
        main(["predict", str(run), str(data / "test"), "--out", out, "--min-score", "0", *flags])
    assert tiny.read("a/predictions.json") == tiny.read("b/predictions.json") != tiny.read("c/predictions.json")
