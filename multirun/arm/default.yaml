# @package _global_
defaults:
  - override /branch: pseudo

shot: instance
