name: detr
_target_: gipl.detectors.detr.Detr
weights: facebook/detr-resnet-50
prompt: null  # closed-set: it reads no text
image_size: 800
nms: 0.5

parts: [backbone, head]
freeze: [backbone]
lora_parts: [head]

batch_size: 2
epochs: 16
min_steps: 400
lr: 1.0e-4
backbone_lr: 1.0e-5
class_lr: 2.0e-3
lora_lr: 1.0e-3
weight_decay: 1.0e-4
clip: 0.1
flips: [horizontal]
