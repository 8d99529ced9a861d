# @package _global_
threshold:
  vote_flips: false
