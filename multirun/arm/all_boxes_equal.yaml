# @package _global_
defaults:
  - override /branch: finetune

shot: image
train:
  equal_steps: true
