"""Both sizes of GLIP, loaded from a file in the official layout, against every array of the original's."""

from dataclasses import replace

import pytest
import torch
from reference import Arrays, columns, extent_of, on_the_cpu, pixels_of, save_weights, spec, watch
from torchvision.ops import box_convert
from torchvision.transforms.v2.functional import normalize

from gipl.detectors.glip.anchors import Anchors, centredness, inclusive
from gipl.detectors.glip.detector import Glip, GlipLarge, _tokenizer
from gipl.detectors.glip.network import OFFICIAL, Dense
from gipl.detectors.glip.tower import unflattened
from gipl.hub.weights import fetch
from gipl.nn.captions import write_captions
from gipl.nn.sizes import MEAN, STD, padded
from gipl.nn.tensors import Example

pytestmark = [pytest.mark.full_size, pytest.mark.weights]  # BERT's vocabulary is the real one

STEPS = {2: 7, 3: 5, 4: 3, 5: 2, 6: 1, 7: 1}
ANCHORS = Anchors.over(270, 400, "cpu")


@pytest.mark.parametrize(
    ("size", "architecture"), [("tiny", Glip), pytest.param("large", GlipLarge, marks=pytest.mark.slow)]
)
def test_every_array(shared, tmp_path, config, size, architecture):
    folder, path = shared.parent / "reference/glip", tmp_path / "glip.pth"
    save_weights(folder / f"weights_{size}.json", path)
    arrays, pixels = Arrays(folder / f"expected_{size}.npz"), pixels_of(folder)
    names, base = tuple(arrays["class_names"]), fetch(str(path), config("detector=glip").detector.vocabulary)
    model, tokenizer = architecture(spec(names, names), base).eval(), _tokenizer(base, 30522)
    path.unlink()
    model.changed.update(name for name, _, _ in model.weights())  # so that no feature is cached

    [caption] = model.captions
    arrays.check("input_ids", caption.ids)
    arrays.check("input_ids", tokenizer(arrays["caption"])["input_ids"])
    arrays.check("class_token_mask", caption.owned)
    with torch.no_grad():
        check_layers(model, pixels, arrays)
    if size == "tiny":
        check_two_images(model, pixels, arrays, tokenizer)
        check_training(model, pixels, arrays)
    assert arrays.unread == set()


def check_maps(arrays, name, maps, first=3):
    for level, features in enumerate(maps, start=first):
        arrays.check(f"{name}{level}", features[0, ::5, :: STEPS[level], :: STEPS[level]], 1e-4)


def check_heads(arrays, output, prefix=""):
    parts = (output.deltas, output.centredness[:, None], output.logits)
    levels = zip(*(unflattened(part[None], ANCHORS.shapes) for part in parts), strict=True)
    for level, (deltas, centred, logits) in enumerate(levels, start=3):
        arrays.check(f"{prefix}bbox_p{level}", deltas[0], 2e-4)
        arrays.check(f"{prefix}centerness_p{level}", centred[0, 0], 2e-4)
        arrays.check(f"{prefix}logits_p{level}", logits[0].permute(1, 2, 0), 3e-4)


def check_layers(model, pixels, arrays):
    net = model.net
    tower = {"fusion_first": net.tower[0].fusion, "block_first": net.tower[0], "block_last": net.tower[-1]}
    others = {"swin": net.swin, "c2": net.swin.swin.encoder.layers[0].downsample, "fpn": net.pyramid, "net": net}
    seen = {name: watch(layer, []) for name, layer in {**tower, **others}.items()}
    found = on_the_cpu(model).candidates([pixels], [(400, 270)])[0]

    [((entered,), swin)], [((stage, shape), _)], [(_, maps)] = seen["swin"], seen["c2"], seen["fpn"]
    arrays.check("input", entered[0, :, ::7, ::7], 1e-5)
    check_maps(arrays, "swin_c", [*unflattened(stage, [shape]), *swin.feature_maps], first=2)
    check_maps(arrays, "fpn_p", maps.values())
    [((_, text, _), output)] = seen["net"]
    arrays.check("bert", text[0, :, ::2], 1e-4)
    for name in tower:
        [(_, (cells, text))] = seen[name]
        check_maps(arrays, f"{name}_p", unflattened(cells, ANCHORS.shapes))
        arrays.check(f"{name}_text", text[0, :, ::2], 1e-4)
    check_heads(arrays, Dense(*(part[0] for part in output)))

    boxes, scores, labels = columns(kept := found.detections(0.6, 100))
    arrays.check("det_counts", [found.reported.sum(), len(found.detections(0.6, 5000)), len(kept)])
    arrays.check("det_boxes", inclusive(boxes), 5e-3 + 2e-4)  # ours are rounded to a hundredth of a pixel
    arrays.check("det_scores", scores, 2e-5)
    arrays.check("det_labels", labels)


@torch.no_grad()
def check_two_images(model, pixels, arrays, tokenizer):
    """No caption is ever padded here, so the batch runs once under each."""
    names = arrays["batch2_caption"].split(". ")
    [other] = write_captions(names, names, tokenizer, 256, final_stop=False)
    arrays.check("batch2_input_ids", other.ids)
    images = [normalize(image / 255, MEAN, STD).flip(0) for image in (pixels, pixels[:, 40:243, 60:391])]
    cells = model.net.cells(padded(images))
    for index, (prefix, caption) in enumerate({"": model.captions[0], "batch2_": other}.items()):
        output = model.net(cells, model.net.text(caption.ids.expand(2, -1)), ANCHORS.shapes)
        check_heads(arrays, Dense(*(part[index] for part in output)), prefix)


def check_training(model, pixels, arrays):
    boxes = box_convert(arrays["train_gt_boxes_xywh"].float(), "xywh", "xyxy").clamp(torch.zeros(4), extent_of(pixels))
    truth = inclusive(boxes)
    arrays.check("train_gt_boxes", truth, 1e-4)
    arrays.check("anchors", ANCHORS.corners)
    arrays.check("train_assigned_gt", owner := ANCHORS.assign(truth))
    positive = replace(ANCHORS, centres=ANCHORS.centres[owner >= 0], sides=ANCHORS.sides[owner >= 0])
    arrays.check("train_centerness_targets", centredness(positive.centres, truth[owner[owner >= 0]]), 1e-4)
    # The loss compares boxes, so nothing encodes them. Decoding the original's codes must give them back.
    torch.testing.assert_close(
        positive.decode(arrays["train_bbox_targets"]), truth[owner[owner >= 0]], atol=1e-4, rtol=0
    )

    terms = on_the_cpu(model).losses(
        [Example(pixels, boxes / extent_of(pixels), arrays["train_gt_labels"], torch.zeros(0, 4))]
    )
    for theirs, ours in {"token": "class", "box": "giou", "centerness": "centredness"}.items():
        arrays.check(f"train_loss_{theirs}", terms[ours], 5e-5)
    assert (len(terms), arrays["train_loss_cls"]) == (3, 0)
    sum(terms.values()).backward()
    arrays.check_gradients(OFFICIAL, model.net, absolute=1e-6)
