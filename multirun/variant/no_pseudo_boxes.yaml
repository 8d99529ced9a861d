# @package _global_
threshold:
  accept_threshold: 1
  min_accept_threshold: 1
