# @package _global_
# Drawings of the Pascal VOC classes.
dataset:
  name: clipart1k
  format: coco
  root: ${data_dir}/clipart1k
  source: https://github.com/lovelyqian/CDFSOD-benchmark
  layout:
    - annotations/1_shot.json, 5_shot.json, 10_shot.json and test.json
    - train/ and test/, with the images
  words:
    aeroplane: airplane
    diningtable: dining table
    motorbike: motorcycle
    pottedplant: potted plant
    tvmonitor: television

shots: 5
shot: file
