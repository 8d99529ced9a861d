"""The class list as captions for BERT, as GLIP and Grounding DINO read it: `fish. sea urchin. diver`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gipl.errors import UserError
from gipl.nn.batches import to_device
from gipl.nn.tensors import Candidates, Example

SHORTER = "in dataset.prompts or dataset.prompts_file."


@dataclass(frozen=True)
class Caption:
    """One text that names several consecutive classes."""

    ids: Tensor
    classes: slice
    owned: Tensor  # classes x tokens: 1 where the token belongs to the class's words

    def to(self, device: torch.device) -> "Caption":
        return replace(self, ids=to_device(self.ids, device), owned=to_device(self.owned, device))

    def scores(self, logits: Tensor) -> Tensor:
        """From a logit for each token, a score for each class: the mean probability of its tokens."""
        return logits.float().sigmoid() @ self.owned.T / self.owned.sum(dim=1)

    def of(self, example: Example) -> Example:
        """The example with only the objects that this caption names, and their classes counted within it."""
        named = (self.classes.start <= example.labels) & (example.labels < self.classes.stop)
        first, end = self.classes.start, self.classes.stop
        ignored = tuple(label - first for label in example.ignored_classes if first <= label < end)
        return replace(
            example, boxes=example.boxes[named], labels=example.labels[named] - first, ignored_classes=ignored
        )


def write_captions(
    classes: Sequence[str], prompts: Sequence[str], tokenizer: Any, limit: int, final_stop: bool
) -> list[Caption]:
    """As many captions as the classes need to stay within `limit` tokens each."""
    if len(prompts) != len(classes):
        raise UserError("This detector needs a prompt for each class. Leave detector.prompt set.")
    stop, question = tokenizer.convert_tokens_to_ids([".", "?"])
    groups: list[list[list[int]]] = [[]]
    for name, prompt in zip(classes, prompts, strict=True):
        # Each is tokenized alone, so one name may hold another. A stop inside it would end its phrase.
        words = tokenizer(prompt.lower(), add_special_tokens=False)["input_ids"]
        words = [token for token in words if token not in (stop, question)]
        if not set(words) - {tokenizer.unk_token_id}:
            raise UserError(f'BERT knows no word in "{prompt}", the class {name}. Give it English words {SHORTER}')
        if len(words) + 2 + final_stop > limit:
            raise UserError(
                f"The prompt for the class {name} is {len(words)} tokens long, and a caption holds {limit}. "
                f"Give the class a shorter text {SHORTER}"
            )
        if sum(len(phrase) + 1 for phrase in (*groups[-1], words)) + 1 + final_stop > limit:
            groups.append([])
        groups[-1].append(words)

    captions, first = [], 0
    for group in groups:
        tokens = [(tokenizer.cls_token_id, -1)]
        for label, words in enumerate(group):
            tokens += [*((token, label) for token in words), (stop, -1)]
        tokens = [*(tokens if final_stop else tokens[:-1]), (tokenizer.sep_token_id, -1)]
        ids, owners = torch.tensor(tokens).unbind(dim=1)
        owned = (owners == torch.arange(len(group))[:, None]).float()
        captions.append(Caption(ids, slice(first, first + len(group)), owned))
        first += len(group)
    return captions


def joined(found: Sequence[Candidates]) -> Candidates:
    """The candidates of all the captions. Each scores 0 for the classes that its caption does not name."""
    masks = [one.reported for one in found if one.reported is not None]
    return Candidates(
        boxes=torch.cat([one.boxes for one in found]),
        scores=torch.block_diag(*(one.scores for one in found)),
        embeddings=torch.cat([one.embeddings for one in found]),
        reported=torch.block_diag(*masks) if masks else None,
    )
