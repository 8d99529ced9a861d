# @package _global_
# GiPL's Table 3: GLIP-L on CARPK as it comes, after a plain fine-tune and after Algorithm 1, over three seeds.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: carpk
      shots: 1,5,10
      seed: 0,1,2
      branch: zero_shot,finetune,pseudo
      threshold: paper
