# The detectors' learning rates were chosen for AdamW. SGD usually needs much higher ones.
name: sgd
_target_: torch.optim.SGD
momentum: 0.9
