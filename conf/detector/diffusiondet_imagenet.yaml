# Only its ResNet is pretrained. The rest counts as new layers, and needs far more than a few images.
defaults: [diffusiondet, _self_]

name: diffusiondet_imagenet
_target_: gipl.detectors.diffusiondet.detector.FromImageNet
weights: timm/resnet50.tv_in1k

parts: [backbone]
lora_parts: [backbone]
