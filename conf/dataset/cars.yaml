# @package _global_
# Cars from above. This and nwpu, aquarium and bccd make up +multirun=label_gap.
dataset:
  name: cars
  format: coco
  root: ${data_dir}/cars
  source: https://github.com/jekhor/aerial-cars-dataset
  domain: streets and car parks seen from above
  layout:
    - annotations/train.json and test.json, converted to COCO with every vehicle as a car
    - train/ and test/, with the images

shots: 5
