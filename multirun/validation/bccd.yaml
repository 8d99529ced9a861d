# @package _global_
defaults:
  - override /dataset: bccd
eval:
  split: val
