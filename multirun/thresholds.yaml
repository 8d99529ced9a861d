# @package _global_
# Algorithm 1 at seven log-spaced thresholds, beside threshold=auto (null) and the plain fine-tune, over three seeds.
defaults:
  - override /refine: none

eval:
  baselines: [finetune]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      branch: pseudo
      threshold.score: null,0.01,0.02,0.041,0.084,0.17,0.34,0.7
