# @package _global_
# NWPU VHR-10: ten classes in satellite images.
dataset:
  name: nwpu
  format: coco
  root: ${data_dir}/nwpu
  source: https://github.com/lavish619/DeepLab_NWPU-VHR-10_Dataset_coco
  domain: the ground seen from a satellite
  layout:
    - annotations/train.json, val.json and test.json
    - images/

shots: 5
