"""GLIP behind the detectors' interface."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import PIL.Image
import torch
from torch import Tensor, nn
from transformers import BertTokenizer
from transformers.initialization import no_init_weights

from gipl.detectors.base import Detector
from gipl.detectors.glip.anchors import Anchors, exclusive
from gipl.detectors.glip.loss import atss_loss
from gipl.detectors.glip.network import OFFICIAL, Dense, Network, Size
from gipl.errors import UserError
from gipl.hub.specs import ModelSpec
from gipl.hub.weights import Pretrained
from gipl.nn.batches import normalised, to_device
from gipl.nn.captions import Caption, joined, write_captions
from gipl.nn.loss_term import Term
from gipl.nn.pretrained import read_checkpoint
from gipl.nn.sizes import MEAN, STD, by_short_side, extent, padded, padded_size
from gipl.nn.tensors import Candidates, Example

MAX_TOKENS = 256
MIN_SCORE = 0.05  # of a class, before centredness, for a pair to be reported
PER_LEVEL = 1000


class Glip(Detector):
    groups = {
        # The patch embedding and the first stage never train.
        "backbone": (
            *(f"net.swin.swin.encoder.layers.{stage}." for stage in (1, 2, 3)),
            *("net.swin.hidden_states_norms.", "net.pyramid."),
        ),
        "text": ("net.bert.",),
        "head": ("net.tower.", "net.heads."),
        "classes": ("class_offsets",),
    }
    lora_layers = r".*\.(attention\.[qv]_proj|self\.(query|value)|fusion\.\w+|offset|bbox_pred|centerness|words)"
    blocks = r"net\.(swin\..*\.blocks|bert\.encoder\.layer|tower)\.\d+"
    resampling = PIL.Image.Resampling.BILINEAR
    caches_features = True
    rare_operators = ("torchvision::_deform_conv2d_backward",)
    size = Size(swin_width=96, depths=(2, 2, 6, 2), window=7, drop_path=0.2, blocks=6)

    def __init__(self, spec: ModelSpec, base: Pretrained) -> None:
        super().__init__(spec, base)
        tensors = read_checkpoint(base)
        with no_init_weights():
            self.net = Network(self.size, tuned=OFFICIAL.key("tuned") in tensors)
        OFFICIAL.load(self.net, tensors, base, f"GLIP with a Swin of width {self.size.swin_width}")
        tokenizer = _tokenizer(base, self.size.vocabulary)
        self.captions = write_captions(spec.classes, _cleaned(spec.prompts), tokenizer, MAX_TOKENS, final_stop=False)
        # Added to BERT's output for each class's words, so that a class can move away from what its name means.
        self.class_offsets = nn.Parameter(torch.zeros(len(spec.classes), self.size.text_width))

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        return by_short_side(width, height, self.image_size)

    def encode(self, pixels: Tensor) -> Tensor:
        with self.autocast():
            cells = self.net.cells(padded(list(normalised(pixels, MEAN, STD).flip(1))))  # it reads BGR
        return cells.to(self.precision).contiguous()

    def decode(self, features: Tensor, size: tuple[int, int]) -> Candidates:
        sides, passes = to_device(extent(size), features.device), list(self.dense(features, size))
        found = [
            joined([_best(output.of_image(index), anchors, caption, sides) for output, anchors, caption in passes])
            for index in range(len(features))
        ]
        return Candidates.stacked(found)

    def losses(self, features: Sequence[Tensor], batch: Sequence[Example]) -> dict[str, Term]:
        """Only images that pad to one size share a pass, since GLIP's norms cannot mask padding."""
        return atss_loss(
            (output.of_image(row), anchors, caption.of(batch[at]), caption.owned)
            for group in self.passes([padded_size(*example.size) for example in batch])
            for output, anchors, caption in self.dense(torch.cat([features[at] for at in group]), batch[group[0]].size)
            for row, at in enumerate(group)
        )

    def dense(self, cells: Tensor, size: tuple[int, int]) -> Iterator[tuple[Dense, Anchors, Caption]]:
        """The outputs at every anchor, under each caption."""
        cells, anchors = cells.float(), Anchors.over(*size, cells.device)
        for caption in self.captions:
            caption = caption.to(cells.device)
            offsets = caption.owned.T @ self.class_offsets[caption.classes]
            with self.autocast():
                text = self.net.text(caption.ids[None]) + offsets
                output = self.net(cells, text.expand(len(cells), -1, -1), anchors.shapes)
            yield output, anchors, caption


class GlipLarge(Glip):
    size = Size(swin_width=192, depths=(2, 2, 18, 2), window=12, drop_path=0.4, blocks=8)


def _best(output: Dense, anchors: Anchors, caption: Caption, size: Tensor) -> Candidates:
    """The best anchors of each level. Those too weak to report stay, for the pseudo-labels."""
    class_scores = caption.scores(output.logits)
    scores = (class_scores * output.centredness.sigmoid()[:, None]).sqrt()
    ranks = scores + (class_scores > MIN_SCORE)
    kept, reported = [], []
    for level in anchors.levels:
        rows = level[ranks[level].amax(dim=1).topk(min(PER_LEVEL, len(level))).indices]
        lowest = ranks[rows].flatten().topk(min(PER_LEVEL, ranks[rows].numel())).values[-1]
        kept.append(rows)
        reported.append((ranks[rows] >= lowest) & (class_scores[rows] > MIN_SCORE))
    rows = torch.cat(kept)
    boxes = exclusive(anchors.decode(output.deltas)[rows].clamp(torch.zeros_like(size), size - 1)) / size
    return Candidates(boxes, scores[rows], nn.functional.normalize(output.features[rows], dim=-1), torch.cat(reported))


def _cleaned(prompts: Sequence[str]) -> list[str]:
    """The prompts without text in brackets, as in GLIP's pretraining, unless only that tells two classes apart."""
    whole = [prompt.replace("_", " ") for prompt in prompts]
    short = [" ".join(re.sub(r"\(.*\)", "", prompt).lower().split()) for prompt in whole]
    counts = Counter(short)
    return [words if words and counts[words] == 1 else prompt for words, prompt in zip(short, whole, strict=True)]


def _tokenizer(base: Pretrained, size: int) -> Any:
    path = base.vocabulary
    words = path.read_bytes().split() if path and path.is_file() else []
    if len(words) != size:
        raise UserError(f"GLIP needs the {size:,} words of bert-base-uncased, and {path} is not that list. Replace it.")
    return BertTokenizer(vocab={word.decode("utf-8-sig", "replace"): at for at, word in enumerate(words)})
