# @package _global_
# GiPL's Figure 3: Algorithm 1 on CARPK at thresholds around the paper's 0.6, beside threshold=auto (null).
eval:
  baselines: [finetune]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: carpk
      seed: 0,1,2
      branch: pseudo
      threshold.score: null,0.3,0.4,0.5,0.6,0.7,0.8
