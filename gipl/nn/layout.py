"""How the weights of a network of ours lie in the checkpoints of the original."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gipl.errors import UserError, listing
from gipl.hub.weights import Pretrained


@dataclass(frozen=True)
class Layout:
    """Tensors of ours that get the same name lie there one after the other, as queries, keys and values do."""

    renames: Sequence[tuple[str, str]]  # patterns and their replacements, applied in turn to a name of ours
    ignored: str  # a pattern for the keys that are no part of the function

    def key(self, name: str) -> str:
        for pattern, replacement in self.renames:
            name = re.sub(pattern, replacement, name)
        return name

    def arranged(self, ours: Mapping[str, Tensor]) -> dict[str, list[Tensor]]:
        pieces: dict[str, list[Tensor]] = {}
        for name, tensor in ours.items():
            pieces.setdefault(self.key(name), []).append(tensor)
        return pieces

    @torch.no_grad()
    def load(self, network: nn.Module, tensors: Mapping[str, Tensor], base: Pretrained, what: str) -> None:
        wanted = self.arranged(network.state_dict())
        check_keys(
            base,
            what,
            missing=[key for key in wanted if key not in tensors],
            unexpected=[key for key in tensors if key not in wanted and not re.search(self.ignored, key)],
            misshapen=[
                key
                for key, pieces in wanted.items()
                if key in tensors and tensors[key].shape != (sum(map(len, pieces)), *pieces[0].shape[1:])
            ],
        )
        for key, pieces in wanted.items():
            for piece, values in zip(pieces, tensors[key].chunk(len(pieces)), strict=True):
                piece.copy_(values)


def check_keys(
    base: Pretrained, what: str, missing: Sequence[str], unexpected: Sequence[str], misshapen: Sequence[str]
) -> None:
    """A weight that does not load is an error, and is never left random."""
    kinds = {"missing": missing, "unexpected": unexpected, "of another shape": misshapen}
    if faults := [f"{kind}: {key}" for kind, keys in kinds.items() for key in sorted(keys)]:
        raise UserError(
            f"The weights {base.identity.weights} do not fit {what}. Choose the detector, and its size, to match."
            f"{listing(faults, 5)}"
        )
