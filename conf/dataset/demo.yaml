# @package _global_
dataset:
  name: demo
  format: demo

shots: 5
eval:
  baselines: [zero_shot, finetune]
