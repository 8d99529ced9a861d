# @package _global_
# Underwater scenes.
defaults:
  - override /detector: grounding_dino_base
  - override /branch: generative
  - override /augment: ets
  - override /refine: none

dataset:
  name: ruod
  format: coco
  root: ${data_dir}/ruod
  tile: null
  source: the NTIRE 2026 cross-domain few-shot object detection challenge, where it is dataset1
  layout:
    - annotations/1_shot.json, 5_shot.json, 10_shot.json and test.json
    - train/ and test/, with the images
  domain: an underwater scene
  words:
    holothurian: sea cucumber
    echinus: sea urchin
    corals: coral
    turtle: sea turtle
    diver: scuba diver

shots: 5
shot: file
