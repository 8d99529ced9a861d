# @package _global_
# The default method on the 24 draws that the second stage is developed on. Their seeds are not the benchmark's, and no
# test image is scored.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      +multirun/validation: cars,nwpu,aquarium,bccd,deeppcb,hituav,chess,tables
      +multirun/draw: one_shot_seed10,one_shot_seed11,five_shots_seed10
