# @package _global_
# HIT-UAV: tiny people, cars and bicycles in thermal images from a drone.
dataset:
  name: hituav
  format: coco
  root: ${data_dir}/hituav
  source: https://github.com/suojiashun/HIT-UAV-Infrared-Thermal-Dataset
  domain: the ground in a thermal image from a drone
  layout:
    - annotations/train.json, val.json and test.json, converted to COCO
    - train/, val/ and test/, with the images

shots: 5
