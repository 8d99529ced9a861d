"""Finding, downloading and reading pretrained weights. None is ever left random, and no pickled code runs."""

import argparse
import collections
import os
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

from gipl.cli import main
from gipl.errors import UserError
from gipl.hub.weights import fetch
from gipl.nn.checkpoints import read_tensors


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


class Settings(dict):
    pass


class History(list):
    pass


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "before torch 1.6"])
def test_the_tensors_are_read_from_beside_anything_and_nothing_runs(protocol, zipped):
    network = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.AdamW(network.parameters())
    network(torch.randn(4, 3)).sum().backward()
    optimizer.step()
    grid = torch.arange(12.0).view(3, 4)
    tensors = network.state_dict()
    tensors.update(view=grid.T[1:], whole=grid, half=grid.half(), brain=grid.bfloat16(), none=grid[:0].clone())
    tensors.update(parameter=network[0].weight, flags=grid > 3)
    beside = {
        "optimizer": optimizer.state_dict(),
        "best": [np.float64(0.5), np.arange(3), {Path("a"), 1}, collections.defaultdict(list, a=[1]), b"\xff"],
        "settings": [argparse.Namespace(rate=1), Settings(a=Settings()), History([1, 2]), {Trap(): Trap()}, network],
    }
    wrapped = collections.OrderedDict((f"module.{key}", tensor) for key, tensor in tensors.items())
    for content in ({**beside, "model": wrapped}, tensors):
        torch.save(content, "weights.pth", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
        torch.testing.assert_close(read_tensors(Path("weights.pth")), dict(tensors), atol=0, rtol=0)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "before torch 1.6"])
def test_a_damaged_checkpoint_gets_a_message(zipped):
    torch.save({"weight": torch.ones(500)}, path := Path("weights.pth"), _use_new_zipfile_serialization=zipped)
    whole = path.read_bytes()
    for content in (b"", b"<html>", b"version https://git-lfs.github.com/spec/v1\n", whole[:200], whole[:-900]):
        path.write_bytes(content)
        with pytest.raises(UserError, match="is damaged, or is not a PyTorch checkpoint"):
            read_tensors(path)
    torch.save({"state_dict": {"weight": torch.ones(1)}}, path)
    with pytest.raises(UserError, match="holds no state dict"):
        read_tensors(path)


@pytest.fixture
def edited(tiny_weights):
    """A copy of a detector's tiny weights, with a change to its tensors."""

    def copy(detector, change):
        source = tiny_weights(detector)
        folder = Path(shutil.copytree(source if source.is_dir() else source.parent, "weights"))
        file = folder / ("model.safetensors" if source.is_dir() else source.name)
        change(tensors := load_file(file) if source.is_dir() else read_tensors(file))
        (partial(save_file, metadata={"format": "pt"}) if source.is_dir() else torch.save)(tensors, file)
        return f"detector.weights={folder if source.is_dir() else file}"

    return copy


@pytest.mark.parametrize("fault", ["missing", "unexpected", "of another shape"])
def test_a_pretrained_weight_that_does_not_load_is_an_error(build, edited, option, fault):
    def change(tensors):
        name = next(name for name in tensors if ("box" in name or "conv2" in name) and name.endswith("weight"))
        if fault == "missing":
            del tensors[name]
        else:
            tensors["stray" if fault == "unexpected" else name] = torch.zeros(3)

    with pytest.raises(UserError, match=f"{fault}: "):
        build(option, edited(option, change))


def test_glip_drops_the_keys_that_play_no_part_and_uses_a_tuned_prompt(build, edited):
    def change(tensors):
        unused = ("language_backbone.body.model.pooler.dense.bias", "rpn.head.cls_logits.bias", "rpn.resizer.fc.bias")
        tensors.update({key: torch.zeros(3) for key in unused})
        tensors["rpn.tunable_linear.weight"] = torch.arange(1000.0)[:, None].expand(-1, 64)

    plain, tuned = build("glip")[0].detector, build("glip", edited("glip", change))[0].detector
    ids = plain.captions[0].ids[None]
    difference = tuned.net.eval().text(ids) - plain.net.eval().text(ids)
    torch.testing.assert_close(difference[0, :, 0], torch.arange(float(ids.shape[1])))


@pytest.mark.parametrize(
    ("detector", "weights", "said"),
    [
        ("owlvit", "detr", "of type detr, not owlvit"),
        ("grounding_dino", "glip", "are one file"),
        ("glip", "grounding_dino", "are a folder"),
        ("glip", "glip_large", "Choose the detector, and its size"),
        ("diffusiondet", "diffusiondet_imagenet", "use detector=diffusiondet_imagenet"),
        ("diffusiondet_imagenet", "diffusiondet", "do not fit an ImageNet ResNet-50"),
    ],
)
def test_the_weights_of_another_detector_are_refused(tiny_run, tiny_weights, refusal, detector, weights, said):
    assert said in refusal("train", *tiny_run(f"detector.weights={tiny_weights(weights)}", detector=detector))


def test_a_pickle_in_a_transformers_folder_is_refused(build, tiny_weights, tmp_path):
    folder = shutil.copytree(tiny_weights("detr"), tmp_path / "weights")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"lack config.json or a \.safetensors file"):
        build("detr", f"detector.weights={folder}")


def test_a_mistyped_checkpoint_is_not_looked_for_on_the_hub(refusal):
    assert "not a folder or a file" in refusal("train", "detector=glip", "detector.weights=models/glip.pth")


def test_glips_vocabulary_is_checked_and_may_have_windows_line_ends(build, edited):
    weights, vocabulary = edited("glip", lambda _: None), Path("weights/vocab.txt")
    words = vocabulary.read_bytes()
    vocabulary.write_bytes(b"\xef\xbb\xbf" + words.replace(b"\n", b"\r\n"))
    assert build("glip", weights)[0].detector.captions[0].ids.equal(build("glip")[0].detector.captions[0].ids)
    vocabulary.write_bytes(words[:-100])
    with pytest.raises(UserError, match="is not that list"):
        build("glip", weights)
    vocabulary.unlink()
    with pytest.raises(UserError, match=r"save that file as .*weights/vocab\.txt"):
        build("glip", weights, "detector.vocabulary=./nowhere.txt")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the folder `served`, where a file named `short` breaks off, and counts the requests."""

    class Handler(SimpleHTTPRequestHandler):
        def send_header(self, key, value):
            super().send_header(key, "9999999" if key == "Content-Length" and "short" in self.path else value)

        def log_request(self, *_):
            requests.append(self.path)

    requests = []
    (tmp_path / "served").mkdir()
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}", requests
        http.shutdown()


def test_an_address_is_downloaded_once_for_training_and_prediction(server, tiny_weights, train, data):
    address, requests = server
    shutil.copy(tiny_weights("diffusiondet"), "served/coco.pth")
    run = train("branch=finetune", f"detector.weights={address}/coco.pth", detector="diffusiondet")
    main(["predict", str(run), str(data / "test"), "--out", "found"])
    assert requests == ["/coco.pth"]
    assert tiny.read(run / "model/model.json")["base"]["weights"] == f"{address}/coco.pth"


@pytest.mark.parametrize("name", ["absent.pth", "short.pth", "sign-in.html"])
def test_a_failed_download_leaves_nothing_in_the_cache(server, name):
    for served in ("short.pth", "sign-in.html"):
        Path("served", served).write_text("a start")
    with pytest.raises(UserError, match="could not be downloaded"):
        fetch(f"{server[0]}/{name}")
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]


def test_an_address_with_a_secret_is_never_saved(refusal):
    said = refusal("train", "detector=diffusiondet", "detector.weights='http://127.0.0.1:9/a.pth?token=hidden'")
    assert "give its path" in said
    assert "hidden" not in said
    assert not Path("outputs").exists()
