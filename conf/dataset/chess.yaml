# @package _global_
# Chess pieces on a board: crowded, with twelve classes that look alike.
dataset:
  name: chess
  format: coco
  root: ${data_dir}/chess
  source: https://github.com/jsansao/ChessPiecesv23
  domain: a chess board
  layout:
    - annotations/train.json, val.json and test.json, converted to COCO
    - train/, val/ and test/, with the images

shots: 5
