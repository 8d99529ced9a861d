# With GiPL's recipe for RUOD and CarDD.
name: grounding_dino
_target_: gipl.detectors.grounding_dino.detector.GroundingDino
weights: IDEA-Research/grounding-dino-tiny
prompt: "{}"
image_size: 800
nms: 1.0  # it predicts a set, and suppresses nothing

parts: [backbone, text, head]
freeze: []
lora_parts: [backbone, head]

batch_size: 4
epochs: 50
min_steps: 50
lr: 1.0e-4
backbone_lr: 1.0e-5
class_lr: 1.0e-4
lora_lr: 3.0e-4
weight_decay: 1.0e-4
clip: 0.1
flips: [horizontal]
