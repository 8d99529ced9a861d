# @package _global_
# What pseudo-labels add on a dataset: the pretrained model, the plain fine-tune and the rounds, over three seeds.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      branch: zero_shot,finetune,pseudo
