# @package _global_
# Car parks from a drone. For the challenge's copy, with its K_shot files, add shot=file.
defaults:
  - override /detector: glip_large
  - override /refine: none

dataset:
  name: carpk
  format: carpk
  root: ${data_dir}/carpk
  tile: null
  source: https://lafi.github.io/LPN/
  domain: a car park seen from a drone
  layout:
    - CARPK_devkit/data/Images/ and Annotations/
    - CARPK_devkit/data/ImageSets/train.txt and test.txt

shots: 5
shot: instance
