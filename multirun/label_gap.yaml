# @package _global_
# How much of the gap between one box per image and all boxes the default method recovers. The arms are in arm/.
defaults:
  - override /refine: none

dataset:
  tile: null

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      shots: 1,5,10
      dataset: cars,nwpu,aquarium,bccd
      +multirun/arm: zero_shot,one_box,algorithm_1,default,all_boxes,one_box_equal,all_boxes_equal,all_boxes_rounds
