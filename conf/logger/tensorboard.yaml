# @package _global_
# It needs TensorBoard: pip install tensorboard
logger:
  name: tensorboard
loggers:
  tensorboard:
    _target_: pytorch_lightning.loggers.TensorBoardLogger
    default_hp_metric: false
