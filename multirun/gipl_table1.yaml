# @package _global_
# GiPL's Table 1: each dataset with its own detector and branch, on the challenge's support sets, over three seeds.
# Add generator=qwen for the paper's generator, which costs money.
eval:
  baselines: [finetune]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: ruod,carpk,cardd
      shot: file
      shots: 1,5,10
      seed: 0,1,2
      threshold: paper
