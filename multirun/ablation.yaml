# @package _global_
# The default method with one part changed at a time, on the twelve draws that it is developed on. Their seeds are not
# the benchmark's, and no test image is scored.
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
      +multirun/variant: glob(*)
