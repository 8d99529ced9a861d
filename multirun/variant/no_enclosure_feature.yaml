# @package _global_
threshold:
  enclosure_weight: 0
