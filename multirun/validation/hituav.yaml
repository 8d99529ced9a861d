# @package _global_
defaults:
  - override /dataset: hituav
eval:
  split: val
