# @package _global_
defaults:
  - override /branch: zero_shot

shot: instance
