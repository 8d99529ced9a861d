# @package _global_
# GiPL's Table 2: Grounding DINO as it comes, fine-tuned with ETS, and with generated images too, over three seeds.
# Add generator=qwen for the paper's generator, which costs money.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: ruod,cardd
      shots: 1,5,10
      seed: 0,1,2
      branch: zero_shot,finetune,generative
