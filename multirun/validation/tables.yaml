# @package _global_
defaults:
  - override /dataset: tables
eval:
  split: val
