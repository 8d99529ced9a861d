"""Every detector's step on meta tensors. Like a GPU's, they do not mix with the CPU's, and reading one is a wait."""

import pytest
import tiny
import tiny_models
import torch
from other_device import other_device
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from gipl.hub.weights import fetch
from gipl.inference.adapters import add_adapters
from gipl.inference.detect import detect
from gipl.inference.runner import Runner
from gipl.inference.views import Predictor
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.hardware import Hardware
from gipl.pseudo.base import Round
from gipl.pseudo.labellers import Calibrated, FixedThreshold
from gipl.refine.classifier import Classifier
from gipl.refine.refiner import Models, Refiner
from gipl.refine.training import describe_examples, measure_style

aten = torch.ops.aten
META = Hardware("meta", "float32")


class Waits(TorchDispatchMode):
    """Counts what would make the host wait for a GPU, and answers with zeros. Mixed devices are an error."""

    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        named, first = named or {}, arguments[0] if arguments else None
        if operator is aten._local_scalar_dense.default and first.is_meta:
            self.count += 1
            return True if first.dtype == torch.bool else 1
        if operator is aten._to_copy.default and named.get("device") not in (None, first.device):
            self.count += first.is_meta or not named.get("non_blocking")
            if first.is_meta:
                return torch.zeros(first.shape, dtype=named.get("dtype") or first.dtype)
        elif operator.overloadpacket in (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_):
            indices = [one for one in arguments[1] if one is not None]
            self.count += first.is_meta and any(one.is_cpu or one.dtype == torch.bool for one in indices)
        elif operator is not aten.copy_.default:
            tensors = torch.utils._pytree.tree_leaves((arguments, named))
            devices = {one.device for one in tensors if isinstance(one, torch.Tensor) and one.dim()}
            assert len(devices) < 2, f"{operator} mixes devices"
        return operator(*arguments, **named)


class Uploads(TorchFunctionMode):
    """A tensor made from Python's numbers on a GPU is a copy that waits, and the dispatcher does not see it."""

    count = 0

    def __torch_function__(self, function, types, arguments=(), named=None):
        result = function(*arguments, **named or {})
        is_made = function in (torch.tensor, torch.as_tensor) and not isinstance(arguments[0], torch.Tensor)
        self.count += is_made and result.is_meta
        return result


@pytest.fixture
def on_meta(build, monkeypatch):
    autocast = torch.autocast.__init__
    monkeypatch.setattr(torch.autocast, "__init__", lambda self, *_, **__: autocast(self, "cpu", enabled=False))
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)

    def built(option, *overrides):
        runner, planned = build(option, "train.precision=float32", *overrides)
        if adapters := planned.final.setup.adapters:
            add_adapters(runner.detector, adapters)
        runner.detector.to("meta").unfreeze(planned.final.recipe.learning_rates)
        runner.detector.is_batched = True
        return Runner(runner.detector, META)

    return built


def waits_in_a_step(runner, shapes):
    batch = [tiny.example(runner, 1 + at, shape) for at, shape in enumerate(shapes)]
    with META.in_use(), Waits() as waits, Uploads() as uploads:
        terms = runner.loss_terms(batch, augmented=True)
        sum(term.over(term.count(batch)) for term in terms.values()).backward()
    assert any(parameter.grad is not None for parameter in runner.detector.parameters())
    return waits.count + uploads.count


def test_the_counter_sees_each_kind_of_wait():
    values = torch.ones(3, device="meta")
    with Waits() as waits, Uploads() as uploads:
        values.sum().item(), values.cpu(), torch.ones(3).to("meta"), values[torch.tensor([0])]
        torch.tensor([1, 2], device="meta"), torch.ones(3).to("meta", non_blocking=True)
        with pytest.raises(AssertionError, match="mixes devices"):
            torch.cat([values, torch.ones(3)])
    assert (waits.count, uploads.count) == (4, 1)


def test_the_waits_of_a_step_do_not_grow_with_the_batch(on_meta, option):
    runner = on_meta(option, "detector.freeze=[]")
    waits_in_a_step(runner, [(120, 90)])  # whatever is computed only once
    assert waits_in_a_step(runner, [(120, 90)]) == waits_in_a_step(runner, [(120, 90)] * 3) <= 20


@pytest.mark.parametrize("option", ["owlv2", "detr", "grounding_dino", "glip", "diffusiondet"])
def test_nor_with_its_sizes_and_lora_and_prediction_run_too(on_meta, option):
    runner = on_meta(option, "lora=direct", "lora.rank=2")
    assert waits_in_a_step(runner, [(120, 90)] * 2) == waits_in_a_step(runner, [(120, 90), (60, 130), (99, 99)])
    with META.in_use(), Waits():
        found = runner.propose([tiny.example(runner, 0, shape).pixels for shape in ((120, 90), (60, 130))])
    assert [one.scores.is_meta for one in found] == [True, True]


@pytest.mark.parametrize("option", ["detr", "rt_detr", "grounding_dino", "glip", "diffusiondet"])
def test_nor_with_the_decoders_depth(on_meta, option, tmp_path, monkeypatch):
    def waits_at(depth):
        weights = tiny_models.with_depth(option, depth, tmp_path / str(depth), monkeypatch)
        runner = on_meta(option, f"detector.weights={weights}")
        return waits_in_a_step(runner, [(120, 90)] * 2), sum(p.numel() for p in runner.detector.parameters())

    (shallow, small), (deep, large) = waits_at(2), waits_at(4)
    assert shallow == deep
    assert small < large


@pytest.mark.usefixtures("on_meta")
@pytest.mark.parametrize("option", ["owlvit", "glip", "diffusiondet"])
def test_labelling_the_second_stage_and_suppression_keep_to_their_devices(build, option):
    refining = ["refine=auto", "refine.map_patches=16", "refine.tighten_from=0.0001", "train.precision=float32"]
    torch.manual_seed(0)
    loaded, planned = build(option, *refining)
    stage, images = planned.refinement, planned.task.support.images[:3]
    settings, weights = stage.settings, tuple(map(fetch, planned.refine_weights))

    def outcome(hardware, models):
        loaded.detector.is_batched = hardware is META
        runner = Runner(loaded.detector.to(hardware.device), hardware)
        predictor, round_ = Predictor(runner, ["horizontal"]), Round(1, len(images), "", [])
        labels = [one.label(images, predictor, round_) for one in (Calibrated(), FixedThreshold(0.001, 0.5, 0.5))]
        examples, shift = describe_examples(images, predictor, models.encoder, settings, stage.proposing)
        style = measure_style(images, 2, models.segmenter, settings, 0)
        refiner = Refiner(models, Classifier.fit(examples, shift, settings, 0), style, settings, stage.proposing)
        found = detect(runner, images[:1], 0.5, 3, refiners=(None, refiner))
        assert predictor.candidates(images[0]).embeddings.is_cpu
        return [len(boxes) for own in labels for boxes in own], [box.score for [one] in found for box in one.boxes]

    models = Models.load(weights, loaded.hardware, FeatureCache(), settings)
    counts, scores = outcome(loaded.hardware, models)
    with other_device():
        for model in (models.encoder, models.segmenter):
            model.net, model.hardware = model.net.to("meta"), META
        assert outcome(META, models) == (pytest.approx(counts, abs=2), pytest.approx(scores, rel=0.02))
