# @package _global_
# The LoRA paper's experiment at a size for a CPU: OWL-ViT on two aerial datasets, with whole images as shots.
# The baseline is the fine-tune that the second half of the runs start from. docs/lora.md has the results.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: nwpu,hituav
      shot: image
      shots: 1,5,10
      seed: 0,1,2
      branch: finetune
      refine: none
      lora: after_finetune,direct
      lora.rank: 4,8,32,128
