"""Adding noise to boxes, and taking it away in steps. Boxes here are xyxy fractions of their image."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_convert

TIMES = 1000
RENEW_BELOW = 0.5  # between steps, a box whose best score is no higher starts again from noise

Draw = Callable[[int], Tensor]  # that many rows of four numbers from N(0, 1)


class Guess(NamedTuple):
    """Each has the axes image and box first."""

    boxes: Tensor
    logits: Tensor
    features: Tensor


def _cosine_schedule() -> list[float]:
    curve = torch.cos((torch.arange(TIMES + 1, dtype=torch.float64) / TIMES + 0.008) / 1.008 * math.pi / 2) ** 2
    return (curve[1:] / curve[:-1]).clamp(min=0.001).cumprod(dim=0).tolist()


SIGNAL = _cosine_schedule()  # the share of a state's variance that is not noise, at each time


def _state(centred: Tensor) -> Tensor:
    return 4 * centred - 2


def _boxes(state: Tensor) -> Tensor:
    return box_convert((state.clamp(-2, 2) + 2) / 4, "cxcywh", "xyxy")


def noisy_boxes(truth: Tensor, count: int) -> tuple[Tensor, int]:
    """`count` boxes for one image to learn from, and their time. It draws from torch's own generator."""
    time, noise = int(torch.randint(TIMES, ())), torch.randn(count, 4)
    centred = box_convert(truth, "xyxy", "cxcywh") if len(truth) else torch.tensor([[0.5, 0.5, 1, 1]])
    if len(centred) > count:
        centred = centred[torch.randperm(len(centred))[:count].sort().values]
    filler = 0.5 + torch.randn(count - len(centred), 4) / 6
    filler[:, 2:].clamp_(min=1e-4)
    clean = _state(torch.cat([centred, filler]))
    return _boxes(math.sqrt(SIGNAL[time]) * clean + math.sqrt(1 - SIGNAL[time]) * noise), time


def sample(
    denoise: Callable[[Tensor, int], Guess], draws: Sequence[Draw], count: int, steps: int
) -> Iterator[tuple[Tensor, Guess]]:
    """The state at each step, and the guess made from it. Each image has its own draws, and renews its own boxes."""
    times = [int(TIMES * left / steps - 1) for left in range(steps, -1, -1)]
    state = torch.stack([draw(count) for draw in draws])
    for time, next_time in pairwise(times):
        yield state, (guess := denoise(_boxes(state), time))
        if next_time < 0:
            return
        now, later = SIGNAL[time], SIGNAL[next_time]
        clean = _state(box_convert(guess.boxes.cpu(), "xyxy", "cxcywh")).clamp(-2, 2)
        noise = (state - math.sqrt(now) * clean) / math.sqrt(1 - now)
        variance = (1 - now / later) * (1 - later) / (1 - now)
        means = math.sqrt(later) * clean + math.sqrt(1 - later - variance) * noise
        confident = guess.logits.sigmoid().amax(dim=-1).cpu() > RENEW_BELOW
        renewed = [
            torch.cat([mean[kept] + math.sqrt(variance) * draw(int(kept.sum())), draw(int((~kept).sum()))])
            for mean, kept, draw in zip(means, confident, draws, strict=True)
        ]
        state = torch.stack(renewed)
