import gc
import itertools
import json
import os
import shutil
from functools import cache
from pathlib import Path

import pytest
import tiny
import tiny_models
import torch
from huggingface_hub import constants
from hypothesis import settings
from qwen_server import KEY, Server

from gipl.cli import main
from gipl.config.compose import compose
from gipl.config.paths import HOME
from gipl.data.dataset import read_dataset
from gipl.data.task import Tasks
from gipl.errors import raise_faults
from gipl.hub.weights import fetch
from gipl.inference.model_files import load_runner
from gipl.planning.plan import plan_run

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# No test may reach the real W&B: they are offline, and the address is one where nothing listens.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_BASE_URL="http://127.0.0.1:9")
os.environ.pop("WANDB_API_KEY", None)
# Nor DashScope.
os.environ["DASHSCOPE_HTTP_BASE_URL"] = "http://127.0.0.1:9"
os.environ.pop("DASHSCOPE_API_KEY", None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # nor Microsoft, where a test imports onnxruntime itself

OPTIONS = {path.stem for path in (HOME / "conf" / "detector").glob("*.yaml")}
DETECTORS = sorted({*OPTIONS, *tiny_models.HF} - {"hf", "grounding_dino_base", "rt_detr_v2"})  # those add no code
if HAS_GPU := torch.cuda.is_available():
    torch.cuda.init()  # from now on this process keeps its GPU, whatever CUDA_VISIBLE_DEVICES says


def pytest_collection_finish():
    gc.freeze()  # a run collects its garbage several times, and scanning the libraries' objects took half of its time


@pytest.fixture(autouse=True, scope="session")
def _with_a_cache_of_its_own(tmp_path_factory):
    """Blocks are converted to ONNX anew, and not into the user's cache."""
    os.environ["HF_ASSETS_CACHE"] = constants.HF_ASSETS_CACHE = str(tmp_path_factory.mktemp("assets"))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _on_the_cpu(request, monkeypatch):
    """Most tests compare bits, or count cached features, so only those marked `gpu` may see one."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # for the processes that a test starts
    elif not HAS_GPU:
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _at_a_tiny_size(request, monkeypatch):
    """GLIP and DiffusionDet know their own sizes, where the other detectors read theirs from the weights."""
    if not request.node.get_closest_marker("full_size"):
        for architecture, size in tiny_models.SIZES.items():
            monkeypatch.setattr(architecture, "size", size)


@pytest.fixture(autouse=True)
def _without_run_pages(request, monkeypatch):
    """Their charts take as long as a tiny run, so only the tests marked `pages` draw them."""
    if not request.node.get_closest_marker("pages"):
        monkeypatch.setattr("gipl.execution.record.write_run_page", lambda folder, result: None)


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
    """Each option in conf/detector/, with each architecture that `hf` takes."""
    return request.param


@pytest.fixture
def data(tmp_path):
    return tiny.write_dataset(tmp_path / "shapes")


@pytest.fixture
def own_classes(tmp_path):
    """Puts that module into the working folder."""
    shutil.copy(Path(__file__).with_name("own_classes.py"), tmp_path)


@pytest.fixture
def tiny_run(data, tiny_weights):
    """The overrides for a tiny model on the tiny dataset. With refine=auto, the second stage's models are tiny too."""

    def overrides(*more, detector="owlvit", root=data):
        words = [
            f"detector={detector if detector in OPTIONS else 'hf'}",
            f"detector.weights={tiny_weights(detector)}",
            "detector.image_size=64",
        ]
        steps = [] if "branch=zero_shot" in more else ["train.steps=3"]
        words += ["detector.proposals=20"] if "diffusiondet" in detector else []
        words += [] if "branch=zero_shot" in more else ["detector.batch_size=2"]
        if any(word.startswith("refine=") and "auto" in word for word in more):
            words += [f"refine.{part}={tiny_weights(part)}" for part in ("encoder", "segmenter")]
        words += ["dataset=coco", f"dataset.root={root}", "shots=2", "refine=none", "dataset.tile=null", *steps, *more]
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
        [(_, settings)] = compose(overrides).runs
        return settings

    return composed


@pytest.fixture
def plan(config, tiny_run):
    def planned(*overrides, **options):
        settings = config(*tiny_run(*overrides, **options))
        return plan_run(settings, Tasks())

    return planned


@pytest.fixture
def build(plan):
    """A detector's runner as a run would load it, and that run's plan."""

    def built(detector, *overrides, saved=None, **options):
        planned = plan("branch=finetune", *overrides, detector=detector, **options)
        base = fetch(*planned.weights)
        return load_runner(planned.setup.model, base, planned.setup.compute, saved), planned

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
