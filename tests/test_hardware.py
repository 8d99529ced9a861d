"""Choosing the device and precision, with a stand-in for nvidia-smi and for what torch says of a GPU."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
import torch
from outcomes import everything

from gipl.cli import main
from gipl.errors import UserError
from gipl.generate.pipeline import place_on_gpu
from gipl.hub.specs import Compute
from gipl.nn import hardware
from gipl.nn.hardware import Hardware, choose_hardware
from gipl.report.entries import read_study
from gipl.sweep.parallel import gpus_of_each_job
from gipl.training.module import DetectorModule

AUTO, CUDA = Compute(device="auto", precision="auto"), Compute(device="cuda", precision="auto")
CU130, CU126 = ["sm_75", "sm_80", "sm_90", "sm_100", "compute_120"], ["sm_50", "sm_60", "sm_70", "sm_80", "sm_90"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def has(name, driver, capability, cuda="13.0", cards=1):
        rows = "\n".join(f"GPU-{number}, {name}, {driver}.1.02, {capability}" for number in range(cards))
        (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{rows}'\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        monkeypatch.setattr(torch.version, "cuda", cuda)
        answers = {
            "is_available": bool(cuda) and driver >= (580 if cuda == "13.0" else 525),
            "get_device_capability": divmod(round(10 * capability), 10),
            "get_arch_list": CU130 if cuda == "13.0" else CU126,
            "is_bf16_supported": capability >= 8,
        }
        for function, answer in answers.items():
            monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer, **__: answer)

    return has


@pytest.mark.parametrize(
    ("card", "precision"),
    [
        (("H100", 580, 9.0), "bfloat16"),
        (("L40S", 580, 8.9), "bfloat16"),
        (("T4", 580, 7.5), "float16"),
        (("V100", 535, 7.0, "12.6"), "float16"),
        (("GTX 1080", 535, 6.1, "12.6"), "float32"),
    ],
)
def test_each_card_gets_its_quickest_precision(machine, card, precision):
    machine(*card)
    assert choose_hardware(AUTO) == Hardware("cuda", precision)


@pytest.mark.parametrize(
    ("card", "cause", "remedy"),
    [
        (("A100", 535, 8.0), "driver 535 is too old", "whl/cu126"),
        (("V100", 580, 7.0), "no kernels for the V100", "whl/cu126"),
        (("RTX 5090", 580, 12.0, "12.6"), "no kernels for the RTX 5090", "whl/cu130"),
        (("B200", 570, 10.0), "driver 570 is too old", "driver to version 580"),
        (("A100", 510, 8.0), "driver 510 is too old", "driver to version 525"),
        (("K80", 580, 3.7), "no kernels for the K80", "No current build"),
        (("A100", 580, 8.0, None), "has no CUDA", "whl/cu130"),
    ],
)
def test_a_gpu_that_torch_cannot_use_gets_its_cause_and_the_install_command(machine, card, cause, remedy):
    machine(*card)
    with pytest.raises(UserError, match=f"{cause}.*{remedy}"):
        choose_hardware(CUDA)
    assert choose_hardware(AUTO).device == "cpu"
    assert remedy in choose_hardware(AUTO).note


def test_a_run_says_its_device_and_why_it_is_not_the_gpu(machine, train, capsys):
    machine("A100", 535, 8.0)
    result, said = tiny.read(train("branch=finetune") / "result.json"), capsys.readouterr().out
    assert "The GPU is not used. The NVIDIA driver 535 is too old" in said
    assert f"Running on the CPU in {result['precision']}." in said
    assert (result["gpu"], result["peak_gpu_memory_mb"]) == (None, None)


def test_apples_gpu_is_chosen_only_where_it_has_the_detectors_operators(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_hardware(AUTO) == Hardware("mps", "float32")
    lacking = choose_hardware(AUTO, ["aten::mkldnn_linear"])
    assert (lacking.device, "mkldnn_linear" in lacking.note) == ("cpu", True)


def test_the_operators_that_a_detector_names_exist(build, option):
    for name in build(option)[0].detector.rare_operators:
        assert torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU")


def test_tf32_is_on_only_while_a_gpu_is_in_use():
    before = dict(os.environ)
    with Hardware("cuda", "bfloat16").in_use():
        assert torch.backends.cuda.matmul.allow_tf32
        assert torch.get_float32_matmul_precision() == "high"  # which Lightning asks, and a mix of torch's APIs breaks
    assert (torch.get_float32_matmul_precision(), dict(os.environ)) == ("highest", before)


def test_running_out_of_memory_gets_one_message_whose_remedy_resumes(tiny_run, refusal, monkeypatch):
    step, overrides = DetectorModule.training_step, tiny_run("branch=finetune", "train.save_every=0")

    def crowded(self, part):
        if self.trainer.datamodule.state.step == 2 and len(part.examples) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return step(self, part)

    monkeypatch.setattr(DetectorModule, "training_step", crowded)
    said = refusal("train", *overrides)
    assert all(words in said for words in ("out of memory", "train.accumulate", "train.checkpointing"))
    main(["train", *overrides, "train.accumulate=2"])
    assert tiny.read(next(Path("outputs").glob("*/result.json")))["stages"][0]["resumed_at"] == 2
    assert len(read_study(Path("outputs")).entries) == 1

    # In the first release, these were two recipes, and its studies keep both.
    for path in Path("outputs/sweeps").iterdir():
        tiny.edit(path, lambda sweep: sweep["runs"][0]["config"]["train"].pop("workers"))
    assert len(read_study(Path("outputs")).entries) == 2


def test_float16_scales_its_loss_clips_the_true_gradient_and_resumes_with_its_scale(tiny_run, monkeypatch):
    monkeypatch.setattr(hardware, "_precisions", lambda _: ["float16", "float32"])
    hook, seen = DetectorModule.on_before_optimizer_step, []

    def noting(self, optimizer):
        norm = torch.nn.utils.get_total_norm([p.grad for p in self.parameters() if p.grad is not None])
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        seen.append((float(norm), scaler and scaler.get_scale()))
        if scaler:
            scaler.set_growth_interval(2)
        if len(seen) == 13:
            signal.raise_signal(signal.SIGTERM)
        hook(self, optimizer)

    monkeypatch.setattr(DetectorModule, "on_before_optimizer_step", noting)
    command = ["train", *tiny_run("branch=finetune", "train.steps=5")]
    main([*command, "train.precision=float32", "output_dir=exact"])
    main([*command, "output_dir=undisturbed"])
    with pytest.raises(SystemExit):
        main(command)
    main(command)
    exact, scaled, resumed = seen[:5], seen[5:10], seen[10:]
    assert [norm for norm, _ in scaled] == pytest.approx([norm for norm, _ in exact], rel=0.05)
    assert [scale for _, scale in scaled] == [1024, 1024, 2048, 2048, 4096]
    assert (resumed, everything("outputs")) == (scaled, everything("undisturbed"))


@pytest.mark.parametrize(("free", "how"), [(9000, "to"), (3000, "model"), (1000, "sequential")])
def test_the_generator_is_offloaded_as_far_as_it_must_be(free, how):
    calls, layer = [], torch.nn.Linear(20, 20)  # 1,680 bytes
    pipeline = SimpleNamespace(
        components={"text": layer, "transformer": layer, "scheduler": object()},
        to=lambda _: calls.append("to"),
        enable_model_cpu_offload=lambda: calls.append("model"),
        enable_sequential_cpu_offload=lambda: calls.append("sequential"),
    )
    place_on_gpu(pipeline, free)
    assert calls == [how]


def test_local_jobs_get_a_gpu_each_or_share_them_in_turn(machine, monkeypatch):
    assert (gpus_of_each_job("auto", 1), gpus_of_each_job(2, 1)) == ([[]], [[], []])
    machine("A100", 580, 8.0, cards=3)
    assert gpus_of_each_job("auto", 1) == [["GPU-0"], ["GPU-1"], ["GPU-2"]]
    assert gpus_of_each_job(2, 0) == [[], []]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7,1")
    assert gpus_of_each_job(3, 2) == [["4", "5"], ["6", "7"], ["4", "5"]]
