# @package _global_
# Animals on the sea floor.
dataset:
  name: uodd
  format: coco
  root: ${data_dir}/uodd
  source: https://github.com/lovelyqian/CDFSOD-benchmark
  layout:
    - annotations/1_shot.json, 5_shot.json, 10_shot.json and test.json
    - train/ and test/, with the images
  words:
    seacucumber: sea cucumber
    seaurchin: sea urchin

shots: 5
shot: file
