name: owlvit
_target_: gipl.detectors.owlvit.OwlVit
weights: google/owlvit-base-patch32
prompt: a photo of a {}
image_size: 768
nms: 0.5

parts: [backbone, text, head]
freeze: [backbone, text]
lora_parts: [backbone, head]
lora_blocks: 1

batch_size: 2
epochs: 16
min_steps: 200
lr: 1.0e-4
backbone_lr: 2.0e-6
class_lr: 2.0e-3
lora_lr: 3.0e-3
weight_decay: 1.0e-4
clip: 1.0
flips: [horizontal]
