# @package _global_
threshold:
  size_weight: 0
