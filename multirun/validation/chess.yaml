# @package _global_
defaults:
  - override /dataset: chess
eval:
  split: val
