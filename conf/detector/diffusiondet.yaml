# With the LoRA paper's recipe. The official weights are for non-commercial use only.
name: diffusiondet
_target_: gipl.detectors.diffusiondet.detector.DiffusionDet
weights: https://github.com/ShoufaChen/DiffusionDet/releases/download/v0.1/diffdet_coco_res50.pth
prompt: null
image_size: 800
nms: 0.5
options: [proposals, sampling_steps, pool_last_step]

parts: [backbone, head]
freeze: []
lora_parts: [backbone, head]

batch_size: 8
epochs: 300
min_steps: 50
lr: 5.0e-5
backbone_lr: 5.0e-5
class_lr: 5.0e-5
lora_lr: 5.0e-5
weight_decay: 1.0e-4
clip: 1.0
flips: [horizontal]
