"""Frozen blocks in int8: close to float32, converted once, and used only where a model was trained with them."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tiny
import torch
from huggingface_hub import constants
from onnx import TensorProto, numpy_helper

import gipl
from gipl.config.refine import RefinerSettings
from gipl.hub.int8 import MEASURED
from gipl.hub.weights import fetch
from gipl.nn import frozen_blocks
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.frozen_blocks import in_onnxruntime, token_stack
from gipl.nn.hardware import Hardware
from gipl.nn.onnx import blocks
from gipl.refine.refiner import Models


def run_block(block, hidden):
    return hidden + block(hidden)


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    frozen_blocks._SESSIONS.clear()
    torch.manual_seed(0)
    layers = [torch.nn.Sequential(torch.nn.LayerNorm(16), torch.nn.Linear(16, 16, bias=True)) for _ in range(3)]
    return token_stack([layer.requires_grad_(False) for layer in layers], run_block, 16)


def in_int8(stack, hidden):
    with in_onnxruntime(torch.nn.ModuleList(stack.blocks), "weights"):
        return stack(hidden)


def test_each_block_has_its_own_weights_and_follows_a_change_to_them(stack):
    for shape in [(1, 1, 16), (5, 40, 16), (2, 3, 16)]:
        hidden = torch.randn(shape)
        assert 0 < (in_int8(stack, hidden) - stack(hidden)).abs().max() < 0.08
        stack.blocks[2][1].weight.neg_()


def test_weights_keep_to_seven_bits_so_that_a_cpu_without_vnni_does_not_overflow(stack):
    weights = [one for one in blocks.stack_graph(stack, int8=True).initializer if one.data_type == TensorProto.INT8]
    assert len(weights) == 3
    assert 2 * 255 * max(np.abs(numpy_helper.to_array(one)).max().item() for one in weights) < 2**15


def test_a_block_is_traced_once_and_a_damaged_or_unwritable_cache_changes_nothing(stack, tmp_path, monkeypatch):
    traces, traced = [], blocks._traced
    monkeypatch.setattr(blocks, "_traced", lambda *arguments: traces.append(traced(*arguments)) or traces[-1])
    first = blocks.stack_graph(stack, int8=True)
    assert (blocks.stack_graph(stack, int8=True), len(traces)) == (first, 1)
    [file] = (tmp_path / "assets/gipl").iterdir()
    file.write_bytes(file.read_bytes()[:-50] + bytes(50))
    assert (blocks.stack_graph(stack, int8=True), len(traces)) == (first, 2)

    monkeypatch.setattr(blocks, "_traced", lambda *_: traces[0])  # torch traces in one thread at a time
    file.unlink()
    with ThreadPoolExecutor(8) as jobs:
        assert list(jobs.map(lambda _: blocks.stack_graph(stack, int8=True), range(8))) == [first] * 8
    assert list(file.parent.iterdir()) == [file]
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(file))
    assert blocks.stack_graph(stack, int8=True) == first


def test_the_second_stages_models_give_nearly_the_same_for_any_shape(tiny_weights):
    bases = tuple(fetch(str(tiny_weights(part))) for part in ("encoder", "segmenter"))
    settings = RefinerSettings(map_patches=16, crop_size=28, segmenter_tiles=2)
    exact, quick = (
        Models.load(bases, Hardware("cpu", "float32", int8=int8), FeatureCache(), settings)
        for int8 in ((), tuple(base.identity.digest for base in bases))
    )
    rng, boxes = np.random.default_rng(0), torch.tensor([[5.0, 5, 40, 30], [20, 10, 60, 50]])
    for height, width in [(1, 2), (2, 1)]:
        picture = PIL.Image.fromarray(rng.integers(256, size=(64 * height, 64 * width, 3), dtype=np.uint8))
        pixels = torch.randint(256, (1, 3, 224 * height, 224 * width), dtype=torch.uint8)
        for outputs in (
            [one.encoder.describer(picture)(boxes) for one in (exact, quick)],
            [one.segmenter.cached(one.segmenter._maps, pixels) for one in (exact, quick)],
        ):
            assert not torch.equal(*outputs)
            assert torch.cosine_similarity(*(one.float().flatten() for one in outputs), dim=0) > 0.99


def test_auto_takes_only_measured_weights_and_a_stored_model_keeps_its_arithmetic(
    train, tiny_weights, data, monkeypatch
):
    def scores(run):
        frozen_blocks._SESSIONS.clear()
        return gipl.load(run).predict(data / "test/test_0.png", 0).confidence.tolist(), bool(frozen_blocks._SESSIONS)

    earlier = train("branch=finetune")
    before = scores(earlier)
    monkeypatch.setitem(MEASURED, fetch(str(tiny_weights("owlvit"))).identity.digest, "tiny")
    assert scores(earlier) == (before[0], False)
    runs = [earlier, train("branch=finetune", "train.precision=float32"), train("branch=finetune", "lora.rank=2")]
    assert [tiny.read(run / "result.json")["int8"] for run in runs] == [False, False, True]
    assert [tiny.read(run / "model/model.json")["format_version"] for run in runs] == [1, 1, 3]
    found, is_int8 = scores(runs[2])
    assert is_int8
    assert found[0] == pytest.approx(tiny.read(runs[2] / "predictions.json")[0]["score"], abs=1e-6)


def test_onnxruntime_is_told_not_to_report_before_it_is_imported():
    script = """
import os, sys
sys.addaudithook(lambda event, about: event == "import" and about[0] == "onnxruntime"
                 and print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True) is None and os._exit(0))
from gipl.nn.onnx import blocks, session
session.open_session(None)
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    said = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, cwd=Path())
    assert said.stdout == "1\n"
