"""The client of the paid service, against a server of the tests' own."""

import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from outcomes import results
from qwen_server import KEY
from torchvision.ops import box_convert, box_iou

from gipl.cli import main
from gipl.data.records import Image
from gipl.errors import UserError
from gipl.execution.generation import prepare_generators
from gipl.execution.run import run
from gipl.generate.base import size_like

QWEN = ("branch=generative", "generator=qwen", "generator.per_image=1", "shots=1", tiny.LENIENT)  # two images


@pytest.fixture
def buy(plan, server):
    def bought(*script, more=()):
        server.script += script
        planned = plan(*QWEN, f"generator.url={server.address}/api/v1", *more)
        prepare_generators([planned])
        return planned.generated

    return bought


def test_an_image_is_saved_with_its_prompt_seed_and_request_id_and_bought_once(buy, server):
    supply = buy(more=["dataset.domain='a {classes} shop'"])
    assert len(supply.images()) == 2
    for number, (order, asked) in enumerate(zip(supply.requests, server.asked, strict=True), start=1):
        assert (order.record.prompt, order.record.seed) == (asked["prompt"], asked["seed"])
        assert (order.record.request_id, order.record.link) == (f"r{number}", None)
        assert "of a {classes} shop" in asked["prompt"]
        assert f"several {tiny.CLASSES[order.source.objects[0].label].replace('_', ' ')} like" in asked["prompt"]
        assert asked["model"] == order.record.model == "qwen-image-2.0-pro-2026-03-03"
        assert asked["size"] == "{}*{}".format(*asked["upload"].size)
    assert server.downloads == [None, None]  # no key goes with them
    assert buy(more=["dataset.domain='a {classes} shop'"]).key == supply.key
    assert len(server.asked) == 2


@pytest.mark.parametrize("fault", ["throttled", "broken", "slow", "expired"])
def test_a_passing_fault_is_tried_again(buy, server, monkeypatch, fault):
    monkeypatch.setattr("gipl.generate.qwen.SECONDS", 0.5)
    assert len(buy(fault).images()) == 2
    assert len(server.asked) == 3


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("moderated", "refused by moderation"),
        ("infringing", "refused by moderation"),
        ("empty", "the reply held no image"),
        ("not an image", "the reply was not an image"),
    ],
)
def test_an_image_that_cannot_be_had_is_counted_and_not_asked_for_again(buy, server, fault, why):
    buy(fault)
    assert (len(buy().images()), buy().gaps(), len(server.asked)) == (1, [why], 2)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_PIXELS"])
def test_a_download_is_limited(buy, monkeypatch, limit):
    monkeypatch.setattr(f"gipl.generate.qwen.{limit}", 100)
    assert buy().gaps() == ["the reply was too large"] * 2


@pytest.mark.parametrize(
    ("fault", "said"), [("in arrears", "Top it up"), ("invalid", "Check generator.model"), ("moved", "answered 307")]
)
def test_a_lasting_fault_stops_at_once(buy, server, fault, said):
    with pytest.raises(UserError, match=said) as stop:
        buy(fault)
    assert len(server.asked) == 1
    assert KEY not in str(stop.value)


@pytest.mark.parametrize(
    ("key", "said"), [("sk-wrong", "works in one region only"), ("", "needs your"), ("sk-é", "needs")]
)
def test_a_bad_key_stops_before_any_run(tiny_run, server, refusal, monkeypatch, key, said):
    monkeypatch.setenv("DASHSCOPE_API_KEY", key)
    message = refusal("train", *tiny_run(*QWEN))
    assert said in message
    assert "sk-" not in message
    assert not list(Path().rglob("status.json"))


@pytest.mark.parametrize("size", [512, 2048])
def test_every_size_that_is_allowed_is_within_the_services_limits(buy, size):
    assert len(buy(more=[f"generator.size={size}"]).images()) == 2


@example(4, 3, 2048)
@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(512, 2048))
def test_no_shape_passes_the_limits_on_the_area(width, height, side):
    assert 512**2 <= math.prod(size_like(Image(1, "", Path(), width, height), side)) <= 2048**2


def test_a_size_that_the_service_refuses_is_refused_first(tiny_run, refusal):
    assert "from 512 to 2048" in refusal("train", *tiny_run(*QWEN, "generator.size=256", "dry_run=true"))


def test_the_images_of_a_later_model_under_the_alias_do_not_pass_for_the_snapshots(buy, server):
    buy(more=["generator.model=qwen-image-2.0-pro"])
    buy()
    assert [asked["model"][18:] for asked in server.asked] == ["", "", "-2026-03-03", "-2026-03-03"]


def test_a_job_buys_nothing_even_where_it_could(plan, server):
    with pytest.raises(UserError, match="have gone"):
        run(plan(*QWEN, f"generator.url={server.address}/api/v1"), 0)
    assert server.asked == []


def test_the_key_is_never_sent_in_the_clear(tiny_run, refusal):
    assert "must be an https address" in refusal("train", *tiny_run(*QWEN, "generator.url=http://host.invalid/api"))


def test_an_image_that_is_paid_for_is_fetched_later_and_not_bought_again(buy, server):
    with pytest.raises(UserError, match="answered 503, 8 times"):
        buy("unavailable")
    server.sold[0] = "success"
    assert (len(buy().images()), len(server.asked)) == (2, 2)


def test_the_bill_is_stated_first_and_its_cap_holds_for_the_sweep(tiny_run, buy, server, refusal, capsys):
    sweep = ["train", "-m", *tiny_run(*QWEN, "generator.per_image=2", "shots=1,2")]
    main([*sweep, "dry_run=true"])
    assert f"uploads 4 support images to {server.address[7:]}, and buys 8 images" in capsys.readouterr().out
    assert "over generator.max_images=7" in refusal(*sweep, "generator.max_images=7")
    assert server.asked == []
    with pytest.raises(UserError, match="has reached"):
        buy("expired", more=["generator.max_images=2"])
    assert len(server.asked) == 2


def test_nothing_is_sent_unless_qwen_is_chosen(train, server):
    train("branch=generative", "generator.min_images=2")
    assert server.asked == []


def test_after_a_kill_no_saved_image_is_requested_again(tiny_run, server):
    command = [sys.executable, "-m", "gipl", "train", *tiny_run(*QWEN, "generator.per_image=3")]
    server.script += ["success"] * 4 + [lambda: process.kill()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        assert process.wait(120) == -9
    main(command[3:])
    seeds = [asked["seed"] for asked in server.asked]
    assert (len(seeds), len(set(seeds)), seeds[4]) == (7, 6, seeds[5])


def test_a_sweep_buys_each_image_once_and_a_deleted_one_stays_deleted(tiny_run, data, server):
    shutil.copy(data / "annotations/train.json", data / "annotations/1_shot.json")
    tiny.edit(data / "annotations/1_shot.json", lambda file: file.update(annotations=file["annotations"][::4]))
    overrides = tiny_run(*QWEN, "shot=file", "logger=wandb")
    main(["train", "-m", *tiny_run(*QWEN, "shot=file", "seed=0,1,2", "branch=generative,both", "train.steps=1")])
    assert (len(results()), len(server.asked)) == (6, 8)

    unwanted = next(Path("outputs/generated/qwen").glob("*.png"))
    unwanted.unlink()
    main(["train", *overrides])
    [latest] = [result for result in results() if result["generated"]["not_made"]]
    assert (latest["generated"]["not_made"], len(server.asked), unwanted.exists()) == ({"deleted": 1}, 8, False)
    assert list(Path("outputs/wandb").rglob("generated_*.jpg"))
    main(["report", "outputs"])
    assert "Generated images" in Path("outputs/report/report.html").read_text()
    assert [path for path in Path("outputs").rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == []


@pytest.mark.slow  # and within three points of its bounds, which another CPU's rounding can cross
@pytest.mark.weights
def test_real_cars_get_their_boxes_and_an_aquarium_is_rejected(shared, server, read):
    cars = shared / "cars"
    support = {image["file_name"] for image in tiny.read(cars / "annotations/5_shot.json")["images"]}
    others = [image for image in read(cars).splits["train"].images if image.name not in support][::2][:14]
    server.pictures = [*(image.path for image in others), min((shared / "aquarium").rglob("*.jpg"))]
    data = ["dataset=coco", f"dataset.root={cars}", "shot=file", "shots=5", "eval.split=support"]
    main(["train", *data, "branch=generative", "generator=qwen", "generator.per_image=3"])

    [made] = map(tiny.read, Path("outputs").glob("*/generated.json"))
    records = Path("outputs/generated/qwen").glob("*.json")
    numbers = {f"{path.stem}.png": int(tiny.read(path)["request_id"][1:]) - 1 for path in records}
    assert [numbers[one["file_name"]] for one in made["rejected"] if "drifts" in one["reason"]] == [14]
    hits = 0
    for image in made["images"]:
        ours = torch.tensor([box["bbox"] for box in made["annotations"] if box["image_id"] == image["id"]])
        truth = torch.tensor([box.xyxy for box in others[numbers[image["file_name"]]].objects])
        best, owner = box_iou(box_convert(ours, "xywh", "xyxy"), truth).max(dim=1)
        hits += len(owner[best >= 0.5].unique())
    precision, recall = hits / len(made["annotations"]), hits / sum(len(image.objects) for image in others)
    print(f"precision {precision:.3f}, recall {recall:.3f}, rejected {made['rejected']}")
    assert min(precision, recall) >= 0.7
