# @package _global_
defaults:
  - override /dataset: deeppcb
eval:
  split: val
