"""Each fast path gives what the plain one does, and the feature cache stays right and within its size."""

import gc
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from outcomes import everything
from torch.nn.functional import scaled_dot_product_attention
from transformers.activations import QuickGELUActivation

from gipl.cli import main
from gipl.detectors.owlvit import OwlVit
from gipl.errors import UserError
from gipl.garbage import paused_gc
from gipl.inference.adapters import add_adapters
from gipl.inference.detect import _one_ahead
from gipl.nn import attention, feature_cache
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.hardware import allowed_cpus
from gipl.nn.onednn_pack import pack_frozen_layers
from gipl.nn.quick_gelu import QuickGelu
from gipl.nn.sparse_backward import with_sparse_backward


def layers():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 4, bias=False))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="layers are packed only on x86")
def test_a_packed_layer_computes_the_same_and_follows_its_weights_once_they_train(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    plain, packed, values = layers(), layers().requires_grad_(False), torch.randn(2, 8, 70).mT
    pack_frozen_layers(packed)
    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.Linear, "forward", None)  # so that the plain path cannot answer
        found, probe = packed(values), values.clone().requires_grad_()
        gradient = torch.autograd.grad(packed(probe).square().sum(), probe)
    torch.testing.assert_close(found, plain(values))
    torch.testing.assert_close(gradient, torch.autograd.grad(plain(probe).square().sum(), probe))
    plain[2].weight.data *= 2
    packed.load_state_dict(plain.state_dict())
    torch.testing.assert_close(packed(values), plain(values))
    for network in (plain, packed):
        network.requires_grad_()[0].weight.data += 1
    with torch.no_grad():
        torch.testing.assert_close(packed(values), plain(values))


@given(st.sets(st.integers(0, 9)))
def test_the_gradient_over_few_rows_is_the_whole_one(used):
    network, values = layers(), torch.randn(2, 10, 8, requires_grad=True)
    outputs = network(values), with_sparse_backward(network, values, network.parameters())
    whole, few = (
        torch.autograd.grad(one[1, list(used)].square().sum(), [values, *network.parameters()]) for one in outputs
    )
    torch.testing.assert_close(few, whole)


def test_the_backward_pass_has_few_shapes_since_onednn_keeps_kernels_for_each():
    network, values, shapes = layers(), torch.randn(1, 300, 8), set()
    network.register_forward_pre_hook(lambda _, inputs: shapes.add(inputs[0].shape))
    for boxes in range(300):
        with_sparse_backward(network, values, network.parameters())[0, :boxes].sum().backward()
    assert len(shapes) <= 7


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_quick_gelu_has_the_stock_values_and_gradient(dtype):
    values = torch.linspace(-8, 8, 101, dtype=dtype, requires_grad=True)
    ours, stock = QuickGelu()(values), QuickGELUActivation()(values)
    assert torch.equal(ours, stock)
    gradients = [torch.autograd.grad(one, values, torch.full_like(one, 2))[0] for one in (ours, stock)]
    torch.testing.assert_close(*gradients, atol=4 * torch.finfo(dtype).eps, rtol=4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("enabled", [True, False])
def test_a_pause_leaves_the_callers_garbage_collector_as_it_was(enabled, request):
    request.addfinalizer(gc.enable)
    gc.enable() if enabled else gc.disable()
    with suppress(KeyError), paused_gc():
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled() == enabled


def test_attention_in_parts_is_attention(monkeypatch):
    monkeypatch.setattr(attention, "SCORES", 200)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    monkeypatch.setattr(attention, "scaled_dot_product_attention", None)  # so that the plain path cannot answer
    torch.manual_seed(0)
    inputs = torch.randn(3, 2, 30, 4, 8).transpose(2, 3).bfloat16()
    ours, _ = attention.unmasked(None, *inputs, None, scaling=0.25, dropout=0)
    expected = scaled_dot_product_attention(*inputs.float(), scale=0.25).transpose(1, 2)
    torch.testing.assert_close(ours.float(), expected, atol=0.03, rtol=0)


def test_the_threads_follow_a_jobs_or_a_containers_share(monkeypatch):
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    for quota, allowed in {"max 100000": None, "250000 100000": 3}.items():
        (cgroup := Path("cpu.max")).write_text(quota)
        assert allowed_cpus(cgroup) == allowed
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert allowed_cpus(cgroup) == allowed_cpus(Path("absent")) == 2


def test_the_cache_keeps_to_its_size_and_drops_the_longest_unused_first(tmp_path):
    def fill(keys):
        cache, computed = FeatureCache(tmp_path / "cache", 100 * 4128), []
        for key in keys:
            [value] = cache.get(
                "model",
                [torch.tensor([key])],
                lambda _, key=key: computed.append(key) or [torch.full((1000,), float(key))],
            )
            assert value[0] == key
        files = list((tmp_path / "cache").iterdir())
        assert sum(path.stat().st_size for path in files) <= cache.limit
        for path in files:  # an hour passes
            os.utime(path, (path.stat().st_mtime - 3600,) * 2)
        return computed

    assert len(fill(range(160))) == 160
    assert 95 <= min(fill(range(160))) <= 105  # a long pass does not push out its own start
    fill(range(30))
    fill(range(200, 230))
    assert fill([*range(30), *range(200, 230)]) == []


@pytest.mark.parametrize("precision", ["bfloat16", "float32"])
def test_another_process_computes_no_feature_again_and_ends_the_same(tiny_run, monkeypatch, request, precision):
    if precision == "bfloat16":
        request.getfixturevalue("bfloat16")
    calls, tower = [], OwlVit.encode
    monkeypatch.setattr(OwlVit, "encode", lambda *arguments: calls.append(1) or tower(*arguments))

    def run(*more):
        calls.clear()
        feature_cache._IN_MEMORY.clear()
        main(["train", *tiny_run(f"train.precision={precision}", *more)])
        return len(calls)

    # The support images with their mirror images, the other train images, which set the threshold, and the test images.
    assert run() == 4 * 2 + 4 + 3
    assert run("detector.lr=0.001") == 0
    next(Path("outputs/stages/features").iterdir()).write_bytes(b"cut")
    assert run("detector.lr=0.002") == 1
    for more in ([], ["detector.lr=0.001"], ["detector.lr=0.002"]):
        run(*more, "train.cache_gb=0", "output_dir=uncached")
    assert everything("outputs") == everything("uncached")
    assert not Path("uncached/stages/features").exists()


def test_augmented_images_are_not_kept(train):
    run = train("branch=finetune", "augment=ets")
    assert len(list(run.parent.glob("stages/features/*"))) == 4 + 3  # the threshold's images, and the test images


def test_a_batch_is_computed_once_where_it_misses_and_nothing_is_hashed_for_no_cache(monkeypatch):
    inputs, batches = list(torch.rand(3, 2)), []

    def doubled(new):
        batches.append(len(new))
        return [2 * one for one in new]

    FeatureCache().get("model", inputs[1:2], doubled, recurs=True)
    found = FeatureCache().get("model", [*inputs, inputs[0]], doubled, recurs=True)
    torch.testing.assert_close(found, [2 * one for one in (*inputs, inputs[0])])
    assert batches == [1, 2]
    monkeypatch.setattr(feature_cache, "hashlib", None)
    assert FeatureCache().get("model", inputs, doubled)[2].equal(2 * inputs[2])


def test_decoding_ahead_keeps_the_order_and_hands_on_an_error():
    def inputs():
        yield from torch.arange(5)
        raise UserError("A broken image.")

    with ThreadPoolExecutor(1) as decoder:
        ready = _one_ahead(inputs(), decoder)
        assert [next(ready) for _ in range(5)] == list(range(5))
        with pytest.raises(UserError, match="broken"):
            next(ready)


@pytest.mark.parametrize("name", ["owlvit", "owlv2"])
def test_the_blocks_below_the_adapted_ones_run_once_and_change_nothing(build, name):
    runner, plan = build(name, "lora=direct", "lora.rank=2", "detector.lora_blocks=1", "train.precision=float32")
    detector, calls = runner.detector, []
    add_adapters(detector, plan.final.setup.adapters)
    detector.unfreeze({"adapters"})
    blocks = detector.net.owlvit.vision_model.encoder.layers
    adapted = [any(".lora_" in name for name, _ in block.named_parameters()) for block in blocks]
    assert adapted == [False] * (len(blocks) - 1) + [True]
    blocks[0].register_forward_hook(lambda *_: calls.append(1))
    pixels = torch.randint(256, (3, 64, 64), dtype=torch.uint8)
    for _ in range(2):
        with torch.no_grad():
            blocks[-1].self_attn.v_proj.lora_B["default"].weight.normal_()
        [features] = runner.features([pixels], recurs=True)
    assert (len(calls), features.requires_grad) == (1, True)
    assert features.equal(detector.encode(pixels[None] / 255))
    detector.unfreeze({"backbone"})
    assert detector.frozen_depth() == 0
