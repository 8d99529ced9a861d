# @package _global_
# Satellite images of 800 px.
defaults:
  - override /detector: diffusiondet
  - override /branch: finetune
  - override /refine: none

dataset:
  name: dior
  format: dior
  root: ${data_dir}/dior
  tile: null
  source: https://gcheng-nwpu.github.io/
  layout:
    - JPEGImages-trainval/ and JPEGImages-test/
    - Annotations/Horizontal Bounding Boxes/00001.xml
    - ImageSets/Main/train.txt, val.txt and test.txt
  words:
    baseballfield: baseball field
    basketballcourt: basketball court
    Expressway-Service-area: highway service area
    Expressway-toll-station: highway toll station
    golffield: golf course
    groundtrackfield: running track
    storagetank: storage tank
    tenniscourt: tennis court
    trainstation: train station
    windmill: wind turbine

shots: 5
shot: image

select:
  split: val
  images: 200

eval:
  max_detections: 300
