# @package _global_
# Insects and spiders, by order.
dataset:
  name: artaxor
  format: coco
  root: ${data_dir}/artaxor
  source: https://github.com/lovelyqian/CDFSOD-benchmark
  layout:
    - annotations/1_shot.json, 5_shot.json, 10_shot.json and test.json
    - train/ and test/, with the images
  words:
    Araneae: spider
    Coleoptera: beetle
    Diptera: fly
    Hemiptera: true bug
    Hymenoptera: bee, wasp or ant
    Lepidoptera: butterfly or moth
    Odonata: dragonfly

shots: 5
shot: file
