# @package _global_
defaults:
  - override /branch: finetune

shot: instance
