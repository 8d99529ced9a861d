"""The box around an object's outline, from a frozen SAM 2 that is prompted with a rough box."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pixel_shuffle, pixel_unshuffle
from torchvision.ops import roi_align

from gipl.config.refine import RefinerSettings
from gipl.hub.refine_weights import segmenter_class
from gipl.hub.weights import Pretrained
from gipl.nn.feature_cache import FeatureCache
from gipl.nn.frozen_blocks import Stack
from gipl.nn.hardware import Hardware
from gipl.nn.pretrained import load_model
from gipl.nn.resizing import Picture
from gipl.nn.tensors import around, sides_of
from gipl.refine.frozen_model import FrozenModel, in_cells

BATCH = 4
STRIDE = 16  # px for each cell of the coarsest feature map
WINDOW = 14  # cells: the side of the encoder's attention windows, and of the part of the map that one box is decoded in
TILE = WINDOW * STRIDE  # px: the picture is resized to a whole number of these
SCALES = (4, 2, 1)  # of the three feature maps, against the coarsest


class Segmenter(FrozenModel):
    """The picture is encoded at about half of SAM's own size. Decoding each box in a window around it, and not in the
    whole map, keeps a box to a few milliseconds.
    """

    net: Any

    def __init__(self, base: Pretrained, hardware: Hardware, cache: FeatureCache, settings: RefinerSettings) -> None:
        network = load_model(base, segmenter_class(base), may_hold_more=True)  # such as the memory for videos
        super().__init__(network, base, hardware, cache)
        self.tiles = settings.segmenter_tiles

    def outline_boxes(self, picture: Picture, boxes: Tensor) -> Tensor:
        """For each box, in the picture's pixels, the box around its mask. A box without a mask stays as it is."""
        packed = self.cached(self._maps, in_cells(picture, self.tiles, TILE))
        decoder = self.net.mask_decoder
        widths = [16 * decoder.conv_s0.out_channels, 4 * decoder.conv_s1.out_channels, decoder.hidden_size]
        maps = [pixel_shuffle(part, scale) for part, scale in zip(packed.split(widths, dim=1), SCALES, strict=True)]
        to_cells = torch.tensor([packed.shape[3], packed.shape[2]] * 2) / torch.tensor(picture.size * 2)
        on_map = (boxes * to_cells).to(packed.device)
        return self.in_batches(partial(self._decode, maps), on_map, BATCH).cpu() / to_cells

    def _maps(self, pixels: Tensor) -> Tensor:
        """The three feature maps as one tensor, with the finer ones' positions folded into channels."""
        coarse, middle, fine = self.net.vision_encoder.neck(self._stages(pixels))[0][-len(SCALES) :]
        decoder, no_memory = self.net.mask_decoder, self.net.no_memory_embedding.view(1, -1, 1, 1)
        maps = (decoder.conv_s0(fine), decoder.conv_s1(middle), coarse + no_memory)
        return torch.cat([pixel_unshuffle(one.float(), scale) for one, scale in zip(maps, SCALES, strict=True)], dim=1)

    def _stages(self, pixels: Tensor) -> list[Tensor]:
        """The output of each of the backbone's stages: 1 x height x width x channels."""
        backbone = self.net.vision_encoder.backbone
        hidden = backbone.patch_embed(pixels)
        hidden = hidden + backbone._get_pos_embed(hidden.shape[1:3])
        side, outputs, first = TILE // backbone.config.patch_stride[0], [], 0
        hidden = _as_tiles(hidden, side)
        for last in backbone.stage_ends:
            blocks, width = list(backbone.blocks[first : last + 1]), hidden.shape[-1]
            after = side // blocks[0].query_stride[0] if blocks[0].query_stride else side
            shapes = (None, side, None, side, width), (None, after, None, after, blocks[0].dim_out)
            hidden, side, first = Stack(blocks, _run_block, *shapes)(hidden), after, last + 1
            outputs.append(_as_map(hidden))
        return outputs

    def _decode(self, maps: Sequence[Tensor], boxes: Tensor) -> Tensor:
        """Boxes are in cells. The window of a large box is shrunk, but none is enlarged, which would blur it."""
        sides = (2 * sides_of(boxes)).clamp(min=WINDOW)
        starts = around(boxes, sides)[:, :2].round()
        windows = torch.cat([starts, starts + sides], dim=1)
        parts = [
            roi_align(one, [windows], WINDOW * scale, scale, sampling_ratio=1, aligned=True)
            for one, scale in zip(maps, SCALES, strict=True)
        ]
        starts, sides = starts.repeat(1, 2), sides.repeat(1, 2)
        masks = self._masks(parts, (boxes - starts) / sides)
        columns, rows = masks.any(dim=1).float(), masks.any(dim=2).float()
        first, last = (
            [line.argmax(dim=1) for line in pair] for pair in ((columns, rows), (columns.flip(1), rows.flip(1)))
        )
        found = torch.stack([*first, *(masks.shape[-1] - end for end in last)], dim=1) / masks.shape[-1]
        return torch.where(rows.any(dim=1, keepdim=True), starts + found * sides, boxes)

    def _masks(self, parts: Sequence[Tensor], boxes: Tensor) -> Tensor:
        """Boxes are fractions of their windows. To SAM, each window is the middle of its frame, at its own scale."""
        prompter = self.net.prompt_encoder
        frame = prompter.input_image_size

        def in_frame(fractions: Tensor) -> Tensor:
            return 0.5 + (fractions - 0.5) * WINDOW * STRIDE / frame

        centres = in_frame((torch.arange(WINDOW, device=boxes.device) + 0.5) / WINDOW)
        positions = self.net.shared_image_embedding(
            torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=-1)
        )
        corners, _ = prompter(None, None, (in_frame(boxes) * frame - 0.5)[:, None], None)
        with self.running():
            logits, *_ = self.net.mask_decoder(
                image_embeddings=parts[-1],
                image_positional_embeddings=positions.permute(2, 0, 1).expand(len(boxes), -1, -1, -1),
                sparse_prompt_embeddings=corners,
                dense_prompt_embeddings=prompter.no_mask_embed.weight.view(1, -1, 1, 1),
                multimask_output=False,
                high_resolution_features=list(parts[:-1]),
            )
        return interpolate(logits[:, 0].float(), scale_factor=4, mode="bilinear")[:, 0] > 0


def _as_tiles(feature_map: Tensor, side: int) -> Tensor:
    """Rows x side x columns x side x channels. This tells a tracer that the map is whole tiles, which speeds it up."""
    return feature_map[0].unflatten(1, (-1, side)).unflatten(0, (-1, side))


def _as_map(tiles: Tensor) -> Tensor:
    return tiles.flatten(2, 3).flatten(0, 1)[None]


def _run_block(block: nn.Module, tiles: Tensor) -> Tensor:
    output = block(_as_map(tiles))
    return _as_tiles(output, output.shape[1] // tiles.shape[0])
