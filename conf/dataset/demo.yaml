# @package _global_
dataset:
  name: demo
  format: demo
  root: null
  prompts: {}
  prompts_file: null

shots: 5
eval:
  baselines: [zero_shot, finetune]
