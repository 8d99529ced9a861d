"""The default learning-rate schedule."""

import math

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


class WarmupCosine(LambdaLR):
    """A cosine decay to zero, times a linear warm-up over the first `warmup_share` of the steps."""

    def __init__(self, optimizer: Optimizer, total_steps: int, warmup_share: float) -> None:
        warmup = max(1.0, warmup_share * total_steps)
        super().__init__(
            optimizer, lambda step: min(1.0, (step + 1) / warmup) * (1 + math.cos(math.pi * step / total_steps)) / 2
        )
