# @package _global_
defaults:
  - override /branch: pseudo
  - override /threshold: paper

shot: instance
