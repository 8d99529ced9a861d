# @package _global_
defaults:
  - override /dataset: aquarium
eval:
  split: val
