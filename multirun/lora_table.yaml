# @package _global_
# The LoRA paper's Table I: four ranks, directly and after the fine-tune, on five draws of whole images at each shot count.
# The baseline column is the fine-tune that the second half of the runs start from.
shot: image

eval:
  baselines: []

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: dior,dota
      shots: 1,5,10,50
      seed: 0,1,2,3,4
      branch: finetune
      lora: after_finetune,direct
      lora.rank: 4,8,32,128
