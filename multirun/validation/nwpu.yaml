# @package _global_
defaults:
  - override /dataset: nwpu
eval:
  split: val
