# @package _global_
# The default method on eight datasets, from one box per image, over three draws. It scores on test images.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: cars,nwpu,aquarium,bccd,deeppcb,hituav,chess,tables
      shots: 1,5
      seed: 0,1,2
