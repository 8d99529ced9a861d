# @package _global_
# Roboflow's Aquarium: seven kinds of animal behind glass.
dataset:
  name: aquarium
  format: yolo
  root: ${data_dir}/aquarium
  source: https://github.com/Chandra0804/Underwater-Object-Detection-YOLO-V8
  domain: an aquarium
  layout:
    - data.yaml
    - train/, valid/ and test/, each with images/ and labels/

shots: 5
