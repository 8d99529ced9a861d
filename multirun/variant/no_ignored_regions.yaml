# @package _global_
threshold:
  ignore_regions: false
