# @package _global_
threshold:
  few_boxes_weight: 0
