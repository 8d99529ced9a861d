# @package _global_
# Algorithm 1 at seven thresholds, on the same validation draws as the ablation.
defaults:
  - override /refine: none

dataset:
  tile: null

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      +multirun/draw: one_shot_seed10,one_shot_seed11,five_shots_seed10
      +multirun/validation: cars,nwpu,aquarium,bccd
      threshold.score: 0.02,0.03,0.045,0.07,0.1,0.2,0.6
