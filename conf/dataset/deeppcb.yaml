# @package _global_
# DeepPCB: six kinds of defect on printed circuit boards, with loose boxes.
dataset:
  name: deeppcb
  format: coco
  root: ${data_dir}/deeppcb
  source: https://github.com/tangsanli5201/DeepPCB
  domain: a printed circuit board in black and white
  layout:
    - annotations/train.json, val.json and test.json, converted to COCO
    - train/, val/ and test/, with the images

shots: 5
