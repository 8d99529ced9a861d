# @package _global_
# Large aerial images. The test labels are withheld, so the scores are on val.
defaults:
  - override /detector: diffusiondet
  - override /branch: finetune
  - override /refine: none

dataset:
  name: dota
  format: dota
  root: ${data_dir}/dota
  tile: 1024
  source: https://captain-whu.github.io/DOTA/
  layout:
    - train/images/P0000.png and train/labelTxt/P0000.txt
    - val/images/ and val/labelTxt/
    - test/images/, if you want its Task 2 files
  words:
    plane: airplane
    ground-track-field: running track
    small-vehicle: car
    large-vehicle: truck or bus
    soccer-ball-field: soccer field

shots: 5
shot: image

select:
  split: train
  images: 50  # each is about ten tiles

eval:
  max_detections: 300
