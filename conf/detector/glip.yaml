# With GiPL's recipe for CARPK.
name: glip
_target_: gipl.detectors.glip.detector.Glip
weights: hf://GLIPModel/GLIP/glip_tiny_model_o365_goldg_cc_sbu.pth
vocabulary: hf://google-bert/bert-base-uncased/vocab.txt
prompt: "{}"
image_size: 800
nms: 0.6

parts: [backbone, text, head]
freeze: [backbone, text]
lora_parts: [head]

batch_size: 2
epochs: 200
min_steps: 50
lr: 5.0e-5
backbone_lr: 1.0e-5
class_lr: 5.0e-5
lora_lr: 3.0e-4
weight_decay: 0.05
clip: 1.0
flips: [horizontal]
