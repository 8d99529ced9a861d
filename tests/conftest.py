import gc
import itertools
import json
import os
from functools import cache
from pathlib import Path

import pytest
import tiny
import tiny_models
import torch
from hydra import compose, initialize_config_dir
from hypothesis import settings
from qwen_server import KEY, Server

from gipl.cli import main
from gipl.config.home import HOME
from gipl.config.validate import validate
from gipl.data.dataset import read_dataset
from gipl.data.task import Tasks
from gipl.errors import raise_faults
from gipl.runs.plan import plan_run
from gipl.runs.weights import fetch
from gipl.training.model_files import load_detector

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# No test may reach the real W&B: they are offline, and the address is one where nothing listens.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_BASE_URL="http://127.0.0.1:9")
os.environ.pop("WANDB_API_KEY", None)
# Nor DashScope.
os.environ["DASHSCOPE_HTTP_BASE_URL"] = "http://127.0.0.1:9"
os.environ.pop("DASHSCOPE_API_KEY", None)

DETECTORS = sorted(path.stem for path in (HOME / "conf" / "detector").glob("*.yaml"))


def pytest_collection_finish():
    gc.freeze()  # a run collects its garbage several times, and scanning the libraries' objects took half of its time


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _at_a_tiny_size(request, monkeypatch):
    """GLIP and DiffusionDet know their own sizes, where the other detectors read theirs from the weights."""
    if not request.node.get_closest_marker("full_size"):
        for architecture, size in tiny_models.SIZES.items():
            monkeypatch.setattr(architecture, "size", size)


@pytest.fixture(scope="session")
def need():
    """Skip a test for want of something, but never in CI."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
        return present

    return check


@pytest.fixture(scope="session")
def shared(need):
    folder = os.environ.get("GIPL_SHARED")
    need(
        folder and (Path(folder) / "data").is_dir(),
        "the real datasets: set GIPL_SHARED to the absolute path of the folder that holds data/",
    )
    return Path(folder) / "data"


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    @cache
    def folder(detector):
        return tiny_models.SAVERS[detector](tmp_path_factory.mktemp(detector))

    return folder


@pytest.fixture(params=["owlvit", "diffusiondet"])
def detector(request):
    """For tests of the harness: one that reads text and caches its features, and one that draws noise."""
    return request.param


@pytest.fixture(params=DETECTORS)
def option(request):
    """Each option in conf/detector/."""
    return request.param


@pytest.fixture
def data(tmp_path):
    return tiny.write_dataset(tmp_path / "shapes")


@pytest.fixture
def tiny_run(data, tiny_weights):
    """The overrides for a tiny model on the tiny dataset."""

    def overrides(*more, detector="owlvit", root=data):
        words = [f"detector={detector}", f"detector.weights={tiny_weights(detector)}", "detector.image_size=64"]
        steps = [] if "branch=zero_shot" in more else ["train.steps=3"]
        words += ["detector.proposals=20"] if "diffusiondet" in detector else []
        words += [] if "branch=zero_shot" in more else ["detector.batch_size=2"]
        words += ["dataset=coco", f"dataset.root={root}", "shots=2", *steps, *more]
        return list({word.partition("=")[0]: word for word in words}.values())

    return overrides


@pytest.fixture
def train(tiny_run, tmp_path):
    """Run `gipl train` into a new output folder, and return the run's folder."""
    numbers = itertools.count()

    def run(*overrides, **options):
        output = tmp_path / f"output{next(numbers)}"
        main(["train", *tiny_run(*overrides, **options), f"output_dir={output}"])
        [result] = output.glob("*/result.json")
        return result.parent

    return run


@pytest.fixture(scope="session")
def config():
    @cache
    def composed(*overrides):
        with initialize_config_dir(str(HOME / "conf"), version_base="1.3"):
            return validate(compose("config", list(overrides)))

    return composed


@pytest.fixture
def plan(config, tiny_run):
    def planned(*overrides, **options):
        settings = config(*tiny_run(*overrides, **options))
        return plan_run(settings, Tasks().load(settings))

    return planned


@pytest.fixture
def lenient(monkeypatch):
    """A tiny random model is sure of nothing, so far less has to make an object."""
    monkeypatch.setattr("gipl.pseudo.labellers.PROMISED", 0.05)


@pytest.fixture
def build(plan):
    """A detector as a run would load it, and that run's plan."""

    def built(detector, *overrides, saved=None, **options):
        planned = plan("branch=finetune", *overrides, detector=detector, **options)
        base = fetch(planned.config.detector.weights, planned.config.detector.vocabulary)
        return load_detector(planned.model, base, planned.compute, saved), planned

    return built


@pytest.fixture(scope="session")
def read(config):
    """The clean dataset in a folder, as training reads it."""

    def dataset(root, *overrides, form="coco"):
        settings = config(f"dataset={form}", f'dataset.root="{root}"', *overrides).dataset
        found = read_dataset(settings, Path(root), None)
        raise_faults(found.faults)
        return found

    return dataset


@pytest.fixture
def checked(capsys):
    def summary(*overrides):
        capsys.readouterr()
        main(["check", overrides[0], "--json", *overrides[1:]])
        return json.loads(capsys.readouterr().out)

    return summary


@pytest.fixture
def bfloat16():
    """For a test of the bfloat16 path, which on other CPUs would compare float32 with itself."""
    if not torch.cpu._is_avx512_bf16_supported():
        pytest.skip("needs a CPU with bfloat16 instructions")


@pytest.fixture
def refusal():
    """Run `gipl`, which must stop with one message, and return it."""

    def message(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        assert stop.value.code.startswith("Error: ")
        return stop.value.code

    return message


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for Qwen's service, on loopback."""
    tiny.write_split(tmp_path / "new", "scenes", 9)
    with Server(sorted((tmp_path / "new/scenes").iterdir())) as running:
        monkeypatch.setenv("DASHSCOPE_HTTP_BASE_URL", f"{running.address}/api/v1")
        monkeypatch.setenv("DASHSCOPE_API_KEY", KEY + "\n")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("gipl.generate.qwen.FIRST_WAIT", 0.001)
        yield running
        running.shutdown()
