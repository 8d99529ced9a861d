"""How far a stage has come, and the checkpoint that holds this: safetensors with a JSON header, never a pickle."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch
from pydantic import TypeAdapter
from torch import Tensor

from gipl.detectors.tensor_files import Damaged, read_tensors, write_tensors
from gipl.detectors.tensors import Candidates
from gipl.runs.curves import Point
from gipl.runs.labels import Labels
from gipl.terminal import say

_HEADER = TypeAdapter(tuple[list[Point], list[Labels], list[str | None], dict[int, float]])


@dataclass
class StageState:
    curve: list[Point] = field(default_factory=list)  # one for each step taken
    labels: list[Labels] = field(default_factory=list)  # of each round begun
    anchors: list[Candidates] = field(default_factory=list)  # what the labeller remembers of the first round
    verdicts: list[str | None] = field(default_factory=list)  # why each generated image is rejected, if it is
    judged: dict[int, float] = field(default_factory=dict)  # the score of each step that may be kept
    best: dict[str, Tensor] = field(default_factory=dict)  # the weights of the best of those
    resumed: dict[str, Tensor] = field(default_factory=dict)  # weights and optimiser state, until they are in place

    @property
    def step(self) -> int:
        return len(self.curve)

    @property
    def best_step(self) -> int:
        return max(self.judged, key=lambda step: (self.judged[step], step), default=self.step)


def write_checkpoint(path: Path, state: StageState, learned: dict[str, Tensor]) -> None:
    tensors = {**learned, **{f"best/{name}": tensor for name, tensor in state.best.items()}}
    header = _HEADER.dump_json((state.curve, state.labels, state.verdicts, state.judged)).decode()
    for index, anchor in enumerate(state.anchors):
        tensors[f"boxes/{index}"], tensors[f"scores/{index}"] = anchor.boxes, anchor.scores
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
    curve, labels, verdicts, judged = _HEADER.validate_json(header)
    anchors: list[Candidates] = []
    while (boxes := tensors.pop(f"boxes/{len(anchors)}", None)) is not None:
        anchors.append(Candidates(boxes, tensors.pop(f"scores/{len(anchors)}"), torch.empty(len(boxes), 0)))
    best = {name.removeprefix("best/"): tensors.pop(name) for name in list(tensors) if name.startswith("best/")}
    return StageState(curve, labels, anchors, verdicts, judged, best, tensors)
