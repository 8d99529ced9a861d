# @package _global_
# Fish in their habitats.
dataset:
  name: fish
  format: coco
  root: ${data_dir}/fish
  source: https://github.com/lovelyqian/CDFSOD-benchmark
  layout:
    - annotations/1_shot.json, 5_shot.json, 10_shot.json and test.json
    - train/ and test/, with the images

shots: 5
shot: file
