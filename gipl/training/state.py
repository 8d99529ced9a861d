"""How far a stage has come, and the checkpoint that holds this: safetensors with a JSON header, never a pickle."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch
from pydantic import TypeAdapter
from torch import Tensor

from gipl.nn.tensor_files import Damaged, read_tensors, write_tensors
from gipl.nn.tensors import Candidates
from gipl.store.curves import Point
from gipl.store.labels import Labels
from gipl.terminal import say

_HEADER = TypeAdapter(tuple[list[Point], list[Labels], list[str | None], dict[int, float]])


@dataclass
class StageState:
    curve: list[Point] = field(default_factory=list)  # one for each step taken
    labels: list[Labels] = field(default_factory=list)  # of each round begun
    memory: list[Candidates] = field(default_factory=list)  # see `Round.memory`
    rejections: list[str | None] = field(default_factory=list)  # why each generated image is rejected, if it is
    step_scores: dict[int, float] = field(default_factory=dict)  # the score of each step that may be kept
    best: dict[str, Tensor] = field(default_factory=dict)  # the weights of the best of those
    resumed: dict[str, Tensor] = field(default_factory=dict)  # weights and optimiser state, until they are in place

    @property
    def step(self) -> int:
        return len(self.curve)

    @property
    def best_step(self) -> int:
        return max(self.step_scores, key=lambda step: (self.step_scores[step], step), default=self.step)


def write_checkpoint(path: Path, state: StageState, learned: dict[str, Tensor]) -> None:
    tensors = {**learned, **{f"best/{name}": tensor for name, tensor in state.best.items()}}
    header = _HEADER.dump_json((state.curve, state.labels, state.rejections, state.step_scores)).decode()
    for index, kept in enumerate(state.memory):
        tensors[f"boxes/{index}"], tensors[f"scores/{index}"] = kept.boxes, kept.scores
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with suppress(FileNotFoundError):  # a process that finishes the stage first removes drafts
        write_tensors(path, tensors, header)


def read_checkpoint(path: Path) -> StageState:
    """The state in the checkpoint or, without one, that of a stage not yet begun."""
    try:
        tensors, header = read_tensors(path)
    except FileNotFoundError:
        return StageState()
    except Damaged:
        say(f"The checkpoint {path} is damaged, so its stage starts again.", "yellow")
        return StageState()
    curve, labels, rejections, step_scores = _HEADER.validate_json(header)
    memory: list[Candidates] = []
    while (boxes := tensors.pop(f"boxes/{len(memory)}", None)) is not None:
        memory.append(Candidates(boxes, tensors.pop(f"scores/{len(memory)}"), torch.empty(len(boxes), 0)))
    best = {name.removeprefix("best/"): tensors.pop(name) for name in list(tensors) if name.startswith("best/")}
    return StageState(curve, labels, memory, rejections, step_scores, best, tensors)
