# @package _global_
threshold:
  min_accept_threshold: 0.6
