# @package _global_
# What each branch adds on a dataset, beside the pretrained model and the plain fine-tune, over three seeds.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      branch: zero_shot,finetune,pseudo,generative,both
