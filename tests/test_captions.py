"""Class lists as captions, and Grounding DINO's loss and scores on them."""

import pytest
import tiny_models
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from reference import on_the_cpu, spec
from torchvision.ops import box_convert, sigmoid_focal_loss
from torchvision.transforms.v2.functional import normalize

from gipl.detectors.glip.detector import Glip, _cleaned
from gipl.detectors.grounding_dino.detector import GroundingDino
from gipl.errors import UserError
from gipl.hub.weights import fetch
from gipl.nn.captions import write_captions
from gipl.nn.set_loss import set_loss
from gipl.nn.sizes import MEAN, STD
from gipl.nn.tensors import Example

TOKENIZER = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(tiny_models.bert_words())})
NAMES = ("sea", "sea urchin", "turtle", "Sea Turtle", "urchin")
PIXELS = torch.randint(256, (3, 64, 96), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
BOXES = torch.tensor([[0.1, 0.1, 0.4, 0.5], [0.5, 0.4, 0.9, 0.8]])


def captions(names, limit=256, final_stop=True):
    return write_captions(names, names, TOKENIZER, limit, final_stop)


def example(*labels):
    return Example(PIXELS, BOXES[: len(labels)], torch.tensor(labels, dtype=torch.long), torch.zeros(0, 4))


def grounding_dino(folder, names=NAMES, **settings):
    tiny_models.save_grounding_dino(folder, **settings)
    return GroundingDino(spec(names, names), fetch(str(folder))).eval()


def test_names_that_hold_one_another_keep_their_own_tokens_and_scores():
    [caption] = captions(NAMES)
    assert caption.ids.tolist() == TOKENIZER("sea. sea urchin. turtle. sea turtle. urchin.")["input_ids"]
    assert [row.nonzero()[:, 0].tolist() for row in caption.owned] == [[1], [3, 4], [6], [8, 9], [11]]
    probabilities = torch.tensor([0.99, 0.1, 0.99, 0.8, 0.6, 0.99, 0.2, 0.99, 0.3, 0.5, 0.99, 0.05, 0.99, 0.99])
    assert caption.scores(probabilities.logit()[None])[0].tolist() == pytest.approx([0.1, 0.7, 0.2, 0.4, 0.05])


@given(
    st.lists(st.text("ab .?", min_size=1, max_size=8).filter(lambda name: name.strip(" .?")), min_size=1, max_size=30),
    st.booleans(),
)
def test_a_long_list_is_split_and_no_class_is_cut(names, final_stop):
    written = captions(names, 12, final_stop)
    assert all(len(caption.ids) <= 12 for caption in written)
    assert [label for caption in written for label in range(len(names))[caption.classes]] == list(range(len(names)))
    owned = [caption.ids[row > 0].tolist() for caption in written for row in caption.owned]
    plain = [name.replace(".", " ").replace("?", " ") for name in names]
    assert owned == TOKENIZER(plain, add_special_tokens=False)["input_ids"]


@pytest.mark.parametrize(
    ("name", "said"), [("...", "knows no word"), ("🐟", "knows no word"), ("a " * 300, "300 tokens")]
)
def test_a_name_that_cannot_be_read_gets_a_message(name, said):
    with pytest.raises(UserError, match=said):
        captions(["sea", name])


def test_glip_drops_brackets_unless_they_tell_classes_apart():
    names = ["sea_urchin (Echinus)", "car (red)", "car (blue)", "(other)"]
    assert _cleaned(names) == ["sea urchin", "car (red)", "car (blue)", "(other)"]


def test_the_targets_are_right_when_the_captions_of_a_batch_differ():
    [first], [second] = captions(["sea urchin", "turtle"]), captions(["red", "blue square", "sea turtle"])
    logits = [torch.zeros(2, len(caption.ids), requires_grad=True) for caption in (first, second)]
    batch = [example(0), Example(PIXELS, BOXES[1:], torch.tensor([2]), torch.zeros(0, 4))]
    passes = zip(logits, batch, (first, second), strict=True)
    loss = sum(set_loss(own[None], BOXES[None], [one], text.owned)["class"].sums for own, one, text in passes) / 2
    loss.backward()
    assert [(own.grad < 0).nonzero().tolist() for own in logits] == [[[0, 1], [0, 2]], [[1, 6], [1, 7]]]
    targets = (torch.arange(2 * 7 + 2 * 10) < 4).float()
    assert loss.item() == pytest.approx(sigmoid_focal_loss(torch.zeros(34), targets, reduction="sum").item())


def test_the_matcher_reads_the_class_and_not_the_position_of_a_token():
    [caption] = captions(["sea urchin", "turtle"])
    logits = torch.zeros(2, len(caption.ids))
    logits[0, 1:3], logits[1, 4] = 3, 3  # two predictions of one box, of which the second says turtle
    logits.requires_grad_()
    set_loss(logits[None], BOXES[[0, 0]][None], [example(1)], caption.owned)["class"].sums.backward()
    assert (logits.grad < 0).nonzero().tolist() == [[1, 4]]


def test_the_proposal_head_gets_a_gradient(tmp_path):
    model = grounding_dino(tmp_path)
    sum(on_the_cpu(model).losses([example(1, 3)]).values()).backward()
    heads = (model.net.enc_output, model.net.enc_output_norm, model.net.encoder_output_bbox_embed)
    assert all(parameter.grad.any() for head in heads for parameter in head.parameters())


@pytest.mark.parametrize("shared_layers", [True, False])
@pytest.mark.parametrize("kind", ["GroundingDino", "MMGroundingDino"])
def test_its_boxes_and_token_scores_are_those_of_transformers(tmp_path, kind, shared_layers):
    kind = getattr(transformers, f"{kind}ForObjectDetection")
    sharing = {"decoder_bbox_embed_share": shared_layers, "two_stage_bbox_embed_share": False}
    model = grounding_dino(tmp_path, kind=kind, **sharing)
    ids = TOKENIZER("sea. sea urchin. turtle. sea turtle. urchin.", return_tensors="pt")
    with torch.no_grad():
        stock, found = (
            kind.from_pretrained(tmp_path)(normalize(PIXELS[None] / 255, MEAN, STD), **ids),
            on_the_cpu(model).propose([PIXELS])[0],
        )
    torch.testing.assert_close(found.boxes, box_convert(stock.pred_boxes[0], "cxcywh", "xyxy"))
    torch.testing.assert_close(found.scores[:, 3], stock.logits[0, :, 8:10].sigmoid().mean(dim=1))


# The mean score of each class and the mean box, by the stock models of transformers 5.23.0 and 5.27.1.
PINNED = {
    "GroundingDinoForObjectDetection": [
        0.33176,
        0.37505,
        0.38415,
        0.32216,
        0.42906,
        -0.1483,
        0.88039,
        0.15661,
        1.05623,
    ],
    "MMGroundingDinoForObjectDetection": [
        0.48903,
        0.49499,
        0.49626,
        0.48764,
        0.50209,
        -0.1483,
        0.88039,
        0.15661,
        1.05623,
    ],
}


@pytest.mark.parametrize("kind", PINNED)
def test_its_outputs_are_the_pinned_ones(tmp_path, kind):
    """A comparison with the installed transformers cannot see a fault in that. Version 5.22 fails this test."""
    folder = tiny_models.pinned(
        tiny_models.save_grounding_dino(tmp_path / "drawn", getattr(transformers, kind)), tmp_path / "pinned"
    )
    with torch.no_grad():
        found = on_the_cpu(GroundingDino(spec(NAMES, NAMES), fetch(str(folder))).eval()).propose([PIXELS])[0]
    means = torch.cat([found.scores.mean(dim=0), found.boxes.mean(dim=0)])
    torch.testing.assert_close(means, torch.tensor(PINNED[kind]), atol=1e-4, rtol=0)


def test_a_transformers_that_computes_it_wrongly_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("gipl.detectors.grounding_dino.detector.TRANSFORMERS", "5.22.2")
    with pytest.raises(UserError, match=r"transformers>=5\.23"):
        grounding_dino(tmp_path)


@pytest.mark.usefixtures("bfloat16")
def test_mixed_precision_leaves_the_boxes_in_float32(build):
    model = build("grounding_dino")[0].detector
    seen = []
    model.net.decoder.register_forward_pre_hook(lambda _, __, named: seen.append(named), with_kwargs=True)
    on_the_cpu(model).propose([PIXELS])[0]
    assert {seen[0][name].dtype for name in ("reference_points", "valid_ratios")} == {torch.float32}


@pytest.mark.parametrize("detector", ["grounding_dino", "glip"])
def test_each_caption_of_a_split_list_scores_and_teaches_its_own_classes(tmp_path, tiny_weights, monkeypatch, detector):
    def model(names):
        if detector == "glip":
            monkeypatch.setattr("gipl.detectors.glip.detector.MAX_TOKENS", 9)
            return Glip(spec(names, names), fetch(str(tiny_weights("glip")), "vocab.txt")).eval()
        return grounding_dino(tmp_path / str(len(names)), names, max_text_len=9)

    whole, first, second = model(NAMES), model(NAMES[:3]), model(NAMES[3:])
    assert [caption.classes for caption in whole.captions] == [slice(0, 3), slice(3, 5)]
    found = [on_the_cpu(one).candidates([PIXELS], [(96, 64)])[0] for one in (whole, first, second)]
    torch.testing.assert_close(found[0].scores, torch.block_diag(found[1].scores, found[2].scores))
    assert {box.label for box in found[0].detections(0.5, 9999)} == set(range(5))
    torch.testing.assert_close(
        on_the_cpu(whole).losses([example(4)])["giou"], on_the_cpu(second).losses([example(1)])["giou"]
    )
