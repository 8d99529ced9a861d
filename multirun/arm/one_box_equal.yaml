# @package _global_
defaults:
  - override /branch: finetune

shot: instance
train:
  equal_steps: true
