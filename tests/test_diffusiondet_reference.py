"""DiffusionDet, loaded from a file in the official layout, against every array of the original's."""

import pytest
import torch
from reference import Arrays, columns, extent_of, on_the_cpu, pixels_of, save_weights, spec, watch
from torchvision.ops import box_iou

from gipl.detectors.diffusiondet.detector import DiffusionDet
from gipl.detectors.diffusiondet.diffusion import SIGNAL, sample
from gipl.detectors.diffusiondet.head import Pyramid, level_of
from gipl.detectors.diffusiondet.matching import DynamicMatcher
from gipl.detectors.diffusiondet.network import OFFICIAL
from gipl.hub.limits import pooled_steps
from gipl.hub.weights import fetch
from gipl.nn.matching import class_cost
from gipl.nn.set_loss import set_loss
from gipl.nn.tensors import Example

pytestmark = pytest.mark.full_size


def test_every_array(shared, tmp_path, monkeypatch):
    folder = shared.parent / "reference/diffusiondet"
    tensors, arrays = save_weights(folder / "weights.json", tmp_path / "coco.pth"), Arrays(folder / "expected.npz")
    settings = spec(tuple(map(str, range(80))), proposals=40, sampling_steps=1, pool_last_step=False)
    model, pixels = DiffusionDet(settings, fetch(str(tmp_path / "coco.pth")), **settings.options), pixels_of(folder)
    (tmp_path / "coco.pth").unlink()
    for name, parameter in model.net.class_layers.named_parameters():  # which the detector has started afresh
        stored = tensors[OFFICIAL.key(f"class_layers.{name}")]
        assert not parameter.equal(stored)
        parameter.data.copy_(stored)
    assert sum(parameter.numel() for parameter in model.parameters()) == 110_673_336
    assert sum(parameter.numel() for _, group, parameter in model.weights() if group) == 110_450_936

    arrays.check("alphas_cumprod", torch.tensor(SIGNAL, dtype=torch.float64), 1e-12)
    with torch.no_grad():
        check_layers(model, pixels, arrays)
        for steps in (1, 4):
            check_sampling(model, pixels, arrays, steps, monkeypatch)
    check_one_image(model, pixels, arrays)
    check_three_images(model, pixels, arrays)
    assert arrays.unread == set()


def check_layers(model, pixels, arrays):
    entry, pyramid = watch(model.net.resnet.conv1, []), watch(model.net.pyramid, [])
    maps = model.maps([pixels / 255])
    arrays.check("input_sample", entry[0][0][0][0, :, ::5, ::5], 1e-4)
    for level, step, stage, features in zip((2, 3, 4, 5), (5, 3, 2, 1), pyramid[0][0][0].values(), maps, strict=True):
        arrays.check(f"res{level}", stage[0, ::17, ::step, ::step], 1e-4)
        arrays.check(f"fpn_p{level}", features[0, ::3, ::step, ::step], 1e-4)

    boxes, time = arrays["head_boxes_in"], arrays["head_t"]
    arrays.check("head_levels", level_of(boxes))
    arrays.check("head_roi_sample", Pyramid(maps).pool(boxes[None]).mT.unflatten(2, (7, 7))[:, ::37], 1e-4)
    arrays.check("head_time_embedding", model.net.head.embed(time[None])[0], 2e-4)
    stages = model.refine([pixels], maps, boxes[None] / extent_of(pixels), [int(time)])
    arrays.check("head_logits", torch.cat([stage.logits for stage in stages]), 1e-3)
    arrays.check("head_boxes", torch.cat([stage.boxes for stage in stages]) * extent_of(pixels), 1e-2)


def replaying(draws):
    left = iter(draws)

    def draw(*shape, **_):
        stored = next(left)
        assert stored.shape[:1] == shape[:1] or not stored.dim()
        return stored.clone()

    return draw


def check_sampling(model, pixels, arrays, steps, monkeypatch):
    name, size, maps, inputs = f"sample{steps}", extent_of(pixels), model.maps([pixels / 255]), []
    renewals = [f"{kind}_{step}" for step in range(steps - 1) for kind in ("ddim", "fresh")]
    noise = [arrays[f"{name}_noise_{kind}"] for kind in ("init", *renewals)]

    def denoise(boxes, time):
        inputs.append((boxes * size, time))
        return model.refine([pixels], maps, boxes, [time])[-1]

    states, guesses = zip(*sample(denoise, [replaying(noise)], 40, steps), strict=True)
    logits, pixel_slack = torch.cat([guess.logits for guess in guesses]), 1e-2 if steps == 1 else 5e-2
    arrays.check(f"{name}_step_t", [time for _, time in inputs])
    arrays.check(f"{name}_step_boxes_in", torch.cat([boxes for boxes, _ in inputs]), pixel_slack)
    arrays.check(f"{name}_step_logits", logits, 1e-3 if steps == 1 else 3e-3)
    arrays.check(f"{name}_step_boxes", torch.cat([guess.boxes for guess in guesses]) * size, pixel_slack)
    if steps > 1:
        arrays.check(f"{name}_step_state", torch.cat(states), 3e-4)
        arrays.check(f"{name}_step_keep", logits.sigmoid().amax(dim=-1) > 0.5)

    model.sampling_steps, model.pooled_steps = steps, pooled_steps(steps, pool_last_step=False)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "randn", replaying(noise))
        boxes, scores, labels = columns(on_the_cpu(model).candidates([pixels], [(330, 250)])[0].detections(0.5, 300))
    # Two scores are within rounding of each other, so rows are paired by class and box.
    alike = box_iou(arrays[f"{name}_boxes"], boxes) * (arrays[f"{name}_labels"][:, None] == labels)
    order = alike.argmax(dim=1)
    assert sorted(order.tolist()) == list(range(len(boxes)))
    arrays.check(f"{name}_boxes", boxes[order], 2e-2)
    arrays.check(f"{name}_scores", scores[order], 2e-4)
    arrays.check(f"{name}_labels", labels[order])


def train_on(model, batch, times, noise):
    """The detector's own loss on the stored draws, with its noisy boxes, its stages, their matches and their terms."""
    seen, refine = [], model.refine
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "refine", lambda *inputs: seen.append((inputs, refine(*inputs))) or seen[-1][1])
        patch.setattr(torch, "randint", replaying(times))
        patch.setattr(torch, "randn", replaying(noise))
        total = sum(on_the_cpu(model).losses(batch).values())
    [((_, _, noisy, _), stages)] = seen
    owners = torch.full((6, len(batch), 40), -1)
    logits, boxes = torch.stack([one.logits for one in stages]), torch.stack([one.boxes for one in stages])
    *places, objects = DynamicMatcher()(class_cost(logits.detach()), boxes.detach(), batch)
    owners[tuple(places)] = objects - torch.tensor([0, *(len(one.labels) for one in batch)]).cumsum(0)[places[1]]
    terms = torch.stack(
        [one.sums / one.counts for one in set_loss(logits, boxes, batch, None, DynamicMatcher()).values()]
    ).T
    torch.testing.assert_close(total, terms.sum())
    return total, noisy, stages, owners, terms


def example(pixels, boxes, labels):
    return Example(pixels, boxes / extent_of(pixels), labels, torch.zeros(0, 4))


def check_one_image(model, pixels, arrays):
    one, size = example(pixels, arrays["train_gt_boxes"], arrays["train_gt_labels"]), extent_of(pixels)
    for _, group, parameter in model.weights():
        parameter.requires_grad_(group is not None)
    noise = [arrays["train_noise"], arrays["train_noise_pad"]]
    total, noisy, stages, owners, terms = train_on(model.train(), [one], [arrays["train_t"]], noise)
    arrays.check("train_boxes_in", noisy[0] * size, 1e-2)
    arrays.check("train_logits", torch.cat([stage.logits for stage in stages]), 1e-3)
    arrays.check("train_boxes", torch.cat([stage.boxes for stage in stages]) * size, 1e-2)
    last = stages[-1]
    arrays.check("train_cost", DynamicMatcher().cost(class_cost(last.logits[0]), last.boxes[0], one), 1e-3)
    arrays.check("train_matches", owners[:, 0])
    arrays.check("train_losses", terms, relative=1e-4)
    total.backward()
    arrays.check_gradients(OFFICIAL, model.net)


@torch.no_grad()
def check_three_images(model, pixels, arrays):
    batch = [
        example(pixels[:, :height, :width], arrays[f"batch_gt_boxes_{index}"], arrays[f"batch_gt_labels_{index}"])
        for index, (height, width) in enumerate(arrays["batch_sizes"])
    ]
    noise = [rows for index in range(3) for rows in (arrays["batch_noise"][index], arrays[f"batch_noise_pad_{index}"])]
    _, noisy, stages, owners, terms = train_on(model, batch, arrays["batch_t"], noise)
    sizes = torch.stack([extent_of(one.pixels) for one in batch])[:, None]
    arrays.check("batch_boxes_in", noisy * sizes, 1e-2)
    arrays.check("batch_logits", stages[-1].logits, 1e-3)
    arrays.check("batch_boxes", stages[-1].boxes * sizes, 1e-2)
    arrays.check("batch_matches", owners)
    arrays.check("batch_losses", terms, relative=1e-4)
