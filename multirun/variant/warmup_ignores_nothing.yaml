# @package _global_
warmup:
  ignore_top: 0
