# @package _global_
# Damage to cars.
defaults:
  - override /detector: grounding_dino_base
  - override /branch: generative
  - override /augment: ets
  - override /refine: none

dataset:
  name: cardd
  format: coco
  root: ${data_dir}/cardd
  tile: null
  source: the NTIRE 2026 cross-domain few-shot object detection challenge, where it is dataset3
  layout:
    - annotations/1_shot.json, 5_shot.json, 10_shot.json and test.json
    - train/ and test/, with the images
  domain: a damaged car
  words:
    dent: dent in a car
    scratch: scratch on a car
    crack: crack in a car
    glass shatter: shattered car window
    lamp broken: broken car lamp
    tire flat: flat tire

shots: 5
shot: file
