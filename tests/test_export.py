"""`gipl export` writes a model that finds the boxes of `gipl predict`, with only onnxruntime."""

import json
import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import PIL.Image
import pytest
import tiny
import tiny_models
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import gipl
from gipl.cli import main
from gipl.export.loops import with_loops
from gipl.export.operators import TRANSLATIONS
from gipl.nn.loops import map_batches, repeat
from gipl.nn.onnx.session import open_session
from gipl.nn.onnx.tracing import INPUT, as_model, trace
from gipl.nn.resizing import TracedPicture, cropper, resized
from gipl.nn.sizes import scale_for

LEARNS = ("branch=finetune", "train.steps=40", "detector.lr=0.003", "shot=image")
SECOND_STAGE = ("refine=auto", "refine.min_proposals=8", "refine.map_patches=16", "refine.crop_size=28")
SIZES = [(120, 90), (64, 200), (333, 222), (96, 96), (9, 300)]


def exported(run, *flags):
    """Also checks that the tracer has assumed nothing of the image's size, as it does at an `if` on one."""
    programs, export = [], torch.export.export
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.export, "export", lambda *a, **k: programs.append(export(*a, **k)) or programs[-1])
        main(["export", str(run), "--out", "exported", *flags])
    for size in [*SIZES, (8, 3000), (5000, 30), (4000, 3000)]:
        names = {"L": {"input": torch.empty(*size, 3, device="meta")}, "math": math, "torch": torch}
        broken = [guard for guard in programs[0]._guards_code if not eval(guard, names)]
        assert [guard for guard in broken if " != " not in guard] == []  # those only pass over a shortcut
    return onnxruntime.InferenceSession("exported/model.onnx")


def pictures(data):
    files = sorted((data / "train").iterdir())
    return [PIL.Image.open(file).resize(size) for file, size in zip(files, SIZES, strict=False)]


def share_found(session, model, picture, min_score=None, pixels=0.2, score=0.003):
    """The boxes that the export and the model have in common, over those of whichever has more."""
    boxes, scores, labels = session.run(["boxes", "scores", "labels"], {"image": np.asarray(picture)})
    wanted = model.predict(picture, min_score)
    assert len(wanted)
    assert (np.diff(scores) <= 0).all()
    is_same = (np.abs(wanted.xyxy[:, None] - boxes).max(axis=2) < pixels) & (wanted.class_id[:, None] == labels)
    is_same &= np.abs(wanted.confidence[:, None] - scores) < score
    return is_same.any(axis=1).sum() / max(is_same.shape)


OTHERS = [pytest.param(name, marks=pytest.mark.slow) for name in sorted(set(tiny_models.HF) - {"rt_detr"})]


@pytest.mark.parametrize("name", ["owlvit", "owlv2", "detr", "rt_detr", *OTHERS])
def test_a_detector_with_adapters_finds_the_same_boxes_at_any_size(train, data, name):
    lora = ("lora=direct", "lora.rank=2", "detector.lora_lr=0.01")
    run = train("branch=finetune", "train.precision=float32", *lora, detector=name)
    session, model = exported(run, "--min-score", "0.0001"), gipl.load(run)
    assert min(share_found(session, model, picture, 0.0001) for picture in pictures(data)) >= 0.9
    file = onnx.load("exported/model.onnx")
    onnx.checker.check_model(file)
    assert {node.domain for node in file.graph.node} == {""}
    assert not any("lora" in weight.name for weight in file.graph.initializer)


def test_the_second_stage_is_inside_and_can_be_left_out(train, data, refusal, capfd):
    def rename(file):
        file["categories"][0]["name"] = 'рыба, "big"'

    for split in ("train", "test"):
        tiny.edit(data / f"annotations/{split}.json", rename)
    # With this threshold, objects keep turning up, so the export has to go on past the first proposals.
    more = ("refine.segmenter_tiles=2", "refine.min_score=0.002", "refine.tighten_from=0.3", "train.precision=float32")
    run = train(*LEARNS, *SECOND_STAGE, *more)
    session, model = exported(run), gipl.load(run)
    assert "W:onnxruntime" not in capfd.readouterr().err
    assert np.mean([share_found(session, model, one, pixels=1, score=0.03) for one in pictures(data)]) >= 0.85
    assert [(one.name, one.type) for one in session.get_inputs()] == [("image", "tensor(uint8)")]
    metadata = session.get_modelmeta().custom_metadata_map
    assert (tuple(json.loads(metadata["classes"])), metadata["min_score"]) == (model.classes, "0.002")
    assert 'рыба, "big"' in model.classes
    for height, width in [(1, 1), (3, 900), (2500, 40)]:
        blank = np.zeros((height, width, 3), np.uint8)
        assert len(session.run(None, {"image": blank})[0]) == pytest.approx(len(model.predict(blank)), rel=0.2)
    content = Path("exported/model.onnx").read_bytes()
    assert str(Path(gipl.__file__).parent).encode() not in content

    session, alone = exported(run, "--refine", "none"), gipl.load(run, refine="none")
    assert share_found(session, alone, pictures(data)[0]) == 1
    assert Path("exported/model.onnx").stat().st_size < len(content)
    tiny.edit(run / "model/model.json", lambda card: card["refiner"].pop("detector_min_score"))
    assert "--min-score" in refusal("export", run, "--out", "old", "--refine", "none")


def test_an_int8_run_is_exported_in_int8_unless_float32_is_asked_for(train, data):
    run = train(*LEARNS, "train.precision=int8")
    picture, model = pictures(data)[0], gipl.load(run)
    for flags, types in [((), {TensorProto.INT8}), (["--float32"], set())]:
        assert share_found(exported(run, *flags), model, picture, pixels=2, score=0.05) >= 0.7
        weights = onnx.load("exported/model.onnx").graph.initializer
        assert {one.data_type for one in weights} & {TensorProto.INT8} == types
    boxes, scores, _ = exported(run, "--min-score", "1").run(None, {"image": np.asarray(picture)})
    assert (boxes.shape, scores.shape) == ((0, 4), (0,))


def test_what_cannot_be_exported_is_refused_with_the_way_round_it(train, data, refusal, monkeypatch):
    other = train("branch=finetune", detector="diffusiondet")
    assert "detector=owlvit" in refusal("export", other, "--out", "exported")
    tiled = train("branch=finetune", "dataset.tile=80", "train.precision=float32")
    assert "--single-tile" in refusal("export", tiled, "--out", "exported")
    assert "not a finished run" in refusal("export", data, "--out", "exported")
    assert not Path("exported").exists()
    assert (
        share_found(exported(tiled, "--single-tile"), gipl.load(tiled), pictures(data)[0].crop((0, 0, 80, 80))) >= 0.9
    )
    before = Path("exported/model.onnx").read_bytes()
    monkeypatch.setattr("gipl.export.model.MAX_BYTES", 1000)
    assert "one ONNX file holds" in refusal("export", tiled, "--out", "exported", "--single-tile")
    assert Path("exported/model.onnx").read_bytes() == before


def as_onnx(function, example, axes):
    graph = trace(function, example, axes, translations=TRANSLATIONS)
    graph = helper.make_graph(with_loops(graph.node), "test", graph.input, graph.output, graph.initializer)
    session = open_session(as_model(graph))
    return lambda values: [torch.tensor(one) for one in session.run(None, {INPUT: values.numpy()})]


def test_nested_loops_take_as_many_turns_as_in_python():
    def function(values):
        def step(grown):
            grown = torch.cat([grown, map_batches(lambda batch: batch + batch.sum() / 100, grown, 4)])
            return grown.sum() < 200, grown

        return repeat(step, values.sum() < 200, values)[0]

    traced = as_onnx(function, torch.ones(5), [0])

    @given(st.lists(st.integers(1, 90), min_size=1, max_size=9))
    def check(values):
        values = torch.tensor(values, dtype=torch.float32)
        torch.testing.assert_close(traced(values)[0], function(values))

    check()


def test_resizing_and_cropping_are_pillows_also_where_a_size_lies_halfway():
    boxes = torch.tensor([[3.3, 4.6, 17.2, 11.9], [-9.5, -3, 70.2, 40], [20, 20, 22.2, 22.2]])

    def function(picture):
        scale = scale_for(*picture.size, 200)
        size = [8 * max(1, round(side * scale / 8)) for side in picture.size]
        return resized(picture, tuple(size)), cropper(picture, 28)(boxes)

    traced = as_onnx(lambda pixels: function(TracedPicture(pixels)), torch.zeros(3, 61, 91, dtype=torch.uint8), [1, 2])

    @given(st.integers(12, 400).map(lambda n: (3 * n, 2 * n)) | st.tuples(st.integers(24, 600), st.integers(24, 600)))
    def check(size):
        noise = np.random.default_rng(size).integers(60, 200, (9, 9, 3), np.uint8)
        picture = PIL.Image.fromarray(noise).resize(size)
        found = traced(torch.tensor(np.asarray(picture)).permute(2, 0, 1).contiguous())
        for ours, pillows in zip(found, function(picture), strict=True):
            torch.testing.assert_close(ours.float(), pillows.float(), atol=2, rtol=0)

    check()
