"""`gipl.train`, `gipl.load` and `model.predict`."""

import os
import re
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import numpy as np
import PIL.Image
import pytest
import tiny
from hydra.core.global_hydra import GlobalHydra

import gipl
from gipl.cli import main
from gipl.config.paths import HOME
from gipl.training.module import DetectorModule


def rows(found):
    return np.column_stack([found.xyxy, found.confidence, found.class_id]).tolist()


@pytest.mark.parametrize("more", [[], ["dataset.tile=64"]], ids=["whole", "tiled"])
def test_a_path_a_picture_and_an_array_get_the_boxes_of_the_command(tiny_run, data, more):
    run = gipl.train(*tiny_run("branch=finetune", *more))
    assert run.metrics == tiny.read(run.folder / "result.json")["metrics"]
    model, path = gipl.load(str(run.folder)), data / "test/test_1.png"
    main(["predict", str(run.folder), str(path), "--out", "found"])
    written = tiny.read("found/predictions.json")["annotations"]
    found = model.predict(path)
    assert (found.xyxy.shape, found.xyxy.dtype, found.class_id.dtype) == ((len(written), 4), np.float32, np.int64)
    np.testing.assert_allclose(found.xyxy[:, :2], [box["bbox"][:2] for box in written], atol=1e-4)
    np.testing.assert_allclose(found.confidence, [box["score"] for box in written], rtol=1e-6)
    assert {model.classes[index] for index in found.class_id} <= set(tiny.CLASSES)

    picture = PIL.Image.open(path)
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # as a phone saves a photo that it took upright
    picture.transpose(PIL.Image.Transpose.ROTATE_90).save("turned.png", exif=exif)
    same = [str(path), picture, np.array(picture), picture.convert("RGBA"), "turned.png", PIL.Image.open("turned.png")]
    assert [rows(one) for one in model.predict(same)] == [rows(found)] * len(same)
    assert (model.predict(picture, min_score=1).xyxy.shape, model.predict([])) == ((0, 4), [])

    for wrong in (
        np.zeros((3, 50, 60), np.uint8),
        np.zeros((0, 0, 3), np.uint8),
        np.zeros(5),
        b"x",
        7,
        "nowhere.png",
        data,
    ):
        with pytest.raises(gipl.UserError, match=r"Give (a|height)"):
            model.predict(wrong)


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("shots=1,2", "several values"),
        ("+multirun=branches", "one run"),
        ("dry_run=true", "use the command"),
        ("shotz=1", "Did you mean"),
    ],
)
def test_a_fault_is_an_exception_that_the_caller_can_catch(overrides, said):
    with pytest.raises(gipl.UserError, match=said):
        gipl.train(overrides)
    with pytest.raises(gipl.UserError, match="not a finished run"):
        gipl.load("nowhere")


def test_it_works_in_a_thread_and_inside_another_hydra_program(tiny_run):
    with hydra.initialize(version_base="1.2"), ThreadPoolExecutor(1) as pool:
        theirs = GlobalHydra.instance().hydra
        assert pool.submit(gipl.train, *tiny_run()).result().metrics["AP50"] >= 0
        assert (GlobalHydra.instance().hydra, str(hydra.version.getbase())) == (theirs, "1.2")


def test_ctrl_c_is_a_keyboard_interrupt_and_the_same_call_resumes(tiny_run, monkeypatch):
    step = DetectorModule.training_step
    with monkeypatch.context() as patch:
        patch.setattr(
            DetectorModule, "training_step", lambda self, batch: signal.raise_signal(signal.SIGINT) or step(self, batch)
        )
        with pytest.raises(KeyboardInterrupt):
            gipl.train(*tiny_run("branch=finetune"))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert gipl.train(*tiny_run("branch=finetune")).result["stages"][0]["resumed_at"] == 1


BEFORE = """
import logging, os, signal, sys, warnings
import PIL.Image
logging.basicConfig(level=logging.INFO)
signal.signal(signal.SIGTERM, print)
def state():
    loggers = [logging.getLogger(name) for name in ("", "transformers", "pytorch_lightning", "py.warnings")]
    return [
        [(logger.level, logger.handlers[:], logger.propagate) for logger in loggers],
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        [sys.argv[:], sys.path[:], os.getcwd(), PIL.Image.MAX_IMAGE_PIXELS, warnings.showwarning],
    ]
before = state()
import gipl
assert "torch" not in sys.modules and "hydra" not in sys.modules and state() == before
"""
AFTER = """
assert state() == before, (state(), before)
assert gipl.__file__.startswith(os.path.abspath("site")) and len(found.xyxy) > 0
"""


@pytest.mark.weights
def test_the_readmes_example_runs_from_the_wheel_and_leaves_the_process_as_it_was(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path / "dist"]
    subprocess.run(build, cwd=HOME, check=True, capture_output=True)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert Path("site/gipl/py.typed").is_file()
    tiny.write_dataset(Path("my_data"))
    Path("photo.jpg").write_bytes(Path("my_data/test/test_0.png").read_bytes())
    [example] = re.findall(r"```python\n(.*?)```", (HOME / "README.md").read_text(), re.DOTALL)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", BEFORE + example + AFTER], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    assert "Run folder" not in done.stderr  # the caller's handler does not repeat our lines
