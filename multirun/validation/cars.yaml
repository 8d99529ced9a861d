# @package _global_
defaults:
  - override /dataset: cars
eval:
  split: rest  # it has no val split
